"""Examines a finished wheel: the code that it holds, and how fast that code runs."""
