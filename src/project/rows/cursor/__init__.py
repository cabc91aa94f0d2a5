"""Which rows are new, and how far a resource has come."""
