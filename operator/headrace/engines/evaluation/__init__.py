"""Evaluates the steps of adjacent stages as one DuckDB query, and finds the records that fail."""
