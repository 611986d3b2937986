"""Searches on the host for the modes in which some chains start, and between which they jump."""
