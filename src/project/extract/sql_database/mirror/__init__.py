"""Keeps the copies of a database's tables equal to it, and verifies that."""
