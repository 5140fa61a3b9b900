"""The SQL of SQLstream s-Server and Kinesis Data Analytics.

Most of it is standard, and DuckDB spells it alike. So the `parser` keeps such parts as a Form, which is their
SQL with holes, and builds a `tree` only of what has to be understood: names, windows, casts and calls.
`expressions` writes those for DuckDB.
"""
