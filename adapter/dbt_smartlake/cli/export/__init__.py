"""A query's rows as a file, for `smartlake sql --output`."""
