"""Files, as the client reaches them."""
