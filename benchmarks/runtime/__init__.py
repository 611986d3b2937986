"""Benchmarks of `jaxsample.runtime`."""
