"""PostgreSQL's write-ahead log, which says which keys have changed."""
