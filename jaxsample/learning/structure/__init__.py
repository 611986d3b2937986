"""The posterior over a Bayesian network's graph, from a table of cases."""
