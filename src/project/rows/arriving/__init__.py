"""A load's tables while they fill, with their rejects, and beside the stored rows."""
