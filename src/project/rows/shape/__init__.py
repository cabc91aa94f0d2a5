"""From rows to columns and nested tables, and their names."""
