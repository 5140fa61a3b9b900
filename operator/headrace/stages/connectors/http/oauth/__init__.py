"""OAuth 2 for an `http` Connection."""
