"""A project and its lake as the first release stored them, and the script that made them."""
