"""The one stage that every row passes, whatever its source and its destination.

docs/way-of-a-row.md follows a row through it.
"""
