"""Energy models: pytrees whose leaves are their parameters."""
