"""Exact decoding with inferred or declared types, for files and for messages alike."""
