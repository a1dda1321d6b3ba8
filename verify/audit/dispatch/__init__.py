"""Tells code that every CPU runs from code that only a suitable CPU runs."""
