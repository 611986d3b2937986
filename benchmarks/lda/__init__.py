"""Benchmarks of `jaxsample.lda`."""
