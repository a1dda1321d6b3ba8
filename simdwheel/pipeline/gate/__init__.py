"""Judges evidence against the policy."""
