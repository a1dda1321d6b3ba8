"""Stores the evidence beside each wheel, and merges that of several machines."""
