"""Writes finished tables into dlt's load package."""
