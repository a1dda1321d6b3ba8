"""Turns results into a document, and draws that document in each format."""
