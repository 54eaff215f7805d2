"""Checked, atomic loads into a Delta lake."""
