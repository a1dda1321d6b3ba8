"""Workload files for the third-party projects of the shipped matrix. None downloads anything."""
