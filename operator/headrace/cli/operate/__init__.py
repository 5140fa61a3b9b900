"""What the commands on offsets do."""
