"""dbt Labs' adapter test suites. docs/dbt.md lists those left out."""
