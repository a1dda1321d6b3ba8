"""The built-in workloads and extension hooks."""
