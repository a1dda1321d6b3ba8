"""The shims that stand in front of the compilers. scripts/ is copied into each build folder."""
