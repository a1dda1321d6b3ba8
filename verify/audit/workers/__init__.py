"""Runs the analysis of each binary in a worker process."""
