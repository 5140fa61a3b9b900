"""The `s3` Connection type, and files in a bucket."""
