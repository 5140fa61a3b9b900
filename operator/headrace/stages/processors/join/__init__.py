"""The `join` stage."""
