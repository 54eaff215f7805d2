"""Code that runs on the Spark server. It travels by value, and imports nothing of this package."""
