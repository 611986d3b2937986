"""The posterior over a network's tables."""
