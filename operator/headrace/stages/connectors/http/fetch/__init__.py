"""The `http.fetch` processor."""
