"""Runs a source's resources, and leads their rows into tables."""
