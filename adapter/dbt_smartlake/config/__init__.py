"""Typed settings, validated before Spark is touched."""
