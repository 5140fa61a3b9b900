"""The back end of `headrace up`: resources in SQLite, engines as child processes."""
