"""Writes tables, exactly once."""
