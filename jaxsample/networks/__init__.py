"""Inference on discrete Bayesian and Markov networks."""
