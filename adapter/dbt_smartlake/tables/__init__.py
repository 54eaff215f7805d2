"""One Delta table: opening it, its schema, its commits and its progress."""
