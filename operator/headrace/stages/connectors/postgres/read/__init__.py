"""`postgres.read`."""
