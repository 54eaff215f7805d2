"""Work that outlives a command."""
