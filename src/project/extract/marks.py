"""What a database's load writes into the stored schema, for other parts to read."""

# A column hint, which tells our `_deleted_at` from a source's own.
MARKS_DELETED = "x-marks-deleted"
