"""Reads tables: by queries, and by following the binary log."""
