"""The `http.write` destination."""
