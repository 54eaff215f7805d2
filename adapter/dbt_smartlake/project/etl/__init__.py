"""CREATE ETL statements, as stream models."""
