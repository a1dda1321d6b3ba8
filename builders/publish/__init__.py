"""Turns a built wheel into one to publish."""
