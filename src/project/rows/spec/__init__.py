"""What dlt.yml, the source and the defaults say of a table."""
