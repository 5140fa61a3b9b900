"""The `parse` stage."""
