"""Queries and imputation for every row of a table."""
