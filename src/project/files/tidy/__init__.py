"""Finds the table in a CSV file or a sheet: its header, and the rows that are not data."""
