"""`postgres.write`."""
