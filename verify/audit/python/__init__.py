"""Evaluates the Python that chooses a binary, from its syntax tree. Nothing is run."""
