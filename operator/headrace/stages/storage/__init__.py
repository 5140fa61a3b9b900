"""Where files are kept: a local path, a volume or a bucket, behind one interface."""
