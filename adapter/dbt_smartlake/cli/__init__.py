"""The `smartlake` command."""
