"""Offers the wheels that passed the gate."""
