"""The `http.listen` origin."""
