"""One processor for each kind of plan."""
