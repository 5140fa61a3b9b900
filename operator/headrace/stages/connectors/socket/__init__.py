"""Plain TCP and UDP."""
