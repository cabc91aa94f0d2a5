"""What a database's load writes into the stored schema and state, for other parts to read."""

# In the source's state: the name of its replication slot.
SLOT = "_slot"
# A column hint, which tells our `_deleted_at` from a source's own.
MARKS_DELETED = "x-marks-deleted"
