"""Machine code: one fast sweep over all of it, and a close reading of single functions."""
