"""What to do about a wheel that a CPU cannot run: `find` and `doctor`."""
