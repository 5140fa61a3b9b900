"""The `dedupe` stage."""
