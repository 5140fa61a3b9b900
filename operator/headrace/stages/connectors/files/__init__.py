"""`files.read` and `files.write`, on a local path, a volume or S3."""
