"""Avro containers."""

# What a field's name must match.
NAME_PATTERN = r"[A-Za-z_][A-Za-z0-9_]*"
