"""Benchmarks of `jaxsample.continuous`."""
