"""The `inline` stage."""
