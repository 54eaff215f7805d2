"""The load pipeline, and one module per action."""
