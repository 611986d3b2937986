"""Benchmarks of `jaxsample.networks`."""
