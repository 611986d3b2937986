"""Bucket elimination: exact where the tables fit, and by mini-buckets beyond."""
