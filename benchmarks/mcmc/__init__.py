"""Benchmarks of `jaxsample.mcmc`."""
