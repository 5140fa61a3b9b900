"""The running `files.write`."""
