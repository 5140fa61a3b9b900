"""The `errors.read` stage, which `headrace replay` runs."""
