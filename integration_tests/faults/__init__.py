"""Kills, crowds, bad disks, and loads that are many, long or wide."""
