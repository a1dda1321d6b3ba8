"""The embedded default project, and its workload."""
