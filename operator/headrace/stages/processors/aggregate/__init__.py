"""The `aggregate` stage."""
