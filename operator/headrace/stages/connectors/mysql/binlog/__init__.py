"""Decodes the binary log.

The library mysql-replication is not used. A row from the log must equal the same row from a query, and it
gives other values for an empty SET and for a date inside JSON. It also reconnects by itself, which here must
happen only from a checkpoint.
"""
