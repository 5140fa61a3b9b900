"""The `http.poll` origin."""
