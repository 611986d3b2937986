"""Benchmarks of `jaxsample.learning`."""
