"""`erase`: removing some keys from a table and from all that is kept of it."""
