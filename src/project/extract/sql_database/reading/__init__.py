"""A source database: connecting, reflecting its tables, and reading their rows exactly."""
