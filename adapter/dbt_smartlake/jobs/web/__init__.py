"""The web page and the API of `smartlake serve`."""
