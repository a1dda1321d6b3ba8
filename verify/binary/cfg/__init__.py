"""Control flow: the bounds of functions, and the call graph."""
