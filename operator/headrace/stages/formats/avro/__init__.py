"""Avro containers."""
