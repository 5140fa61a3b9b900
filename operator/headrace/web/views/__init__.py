"""What the page shows, as pure functions from a snapshot to JSON."""
