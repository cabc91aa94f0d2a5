"""Where files lie, which table takes them, and which of them are new or changed."""
