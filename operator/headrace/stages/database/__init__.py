"""What the connectors of relational databases share.

A connector gives `read` a `TableSource` for each table, and `write` a `Dialect` and a `StagedDestination`.
The options of their stages, and what validation needs, are at this level and import no driver.
"""
