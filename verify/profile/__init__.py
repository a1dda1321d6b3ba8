"""The profile: what really ran, which ops got slower, and why there was no speedup."""
