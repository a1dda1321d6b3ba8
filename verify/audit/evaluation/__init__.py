"""Evaluates machine code for several CPUs at once, with unknown as a value. Nothing is run."""
