"""`smartlake generate`: sources, models and tests for tables that exist elsewhere."""
