"""What a load must pass before it commits."""
