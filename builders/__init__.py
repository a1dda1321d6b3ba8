"""Builds a wheel at a level, and keeps the ledger that shows where the flags arrived."""
