"""A fitted topic model: its tables, scores, plots and file."""
