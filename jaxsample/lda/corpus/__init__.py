"""Documents as counts of words, and the files that they come from."""
