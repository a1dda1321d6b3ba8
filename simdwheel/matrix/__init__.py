"""matrix.yaml: its sections, and reading it."""
