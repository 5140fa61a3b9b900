"""The two places where resources are stored and engines run: Kubernetes, and SQLite with child processes."""
