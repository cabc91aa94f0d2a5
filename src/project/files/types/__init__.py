"""Chooses a type for a column of text, and casts it."""
