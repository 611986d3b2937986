"""The samplers of topics, as pure functions."""
