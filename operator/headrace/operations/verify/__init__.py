"""`headrace verify`: compares each source table, as a Pipeline would transform it, with its target.

`replicas` finds the pairs of tables, and `expected` makes the rows that a target should have. `comparison`
takes one look at a pair, by `checksums` where it can, and notes in `suspects` the keys that differ.
Behind stages, their `lineage` tells whether they can run in the source (`pushdown`), or else which columns
need not be fetched (`narrow`).
`settling` looks at those again until it can tell a difference from a change that is on its way.
"""
