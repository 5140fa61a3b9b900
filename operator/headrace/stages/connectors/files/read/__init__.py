"""The running `files.read`."""
