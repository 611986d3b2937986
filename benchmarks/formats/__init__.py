"""Benchmarks of `jaxsample.formats`."""
