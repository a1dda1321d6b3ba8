"""Reads machine code, and has no opinion on it: formats, instructions and control flow."""
