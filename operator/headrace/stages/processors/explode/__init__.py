"""The `explode` stage."""
