"""The `lookup` stage."""
