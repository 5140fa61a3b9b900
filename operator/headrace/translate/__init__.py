"""Other tools' expression languages, as DuckDB's SQL.

Each language is parsed into a tree, and the tree is written as SQL that gives the value the other tool would
give. Where no such SQL is known, it raises GapError and does not guess.

The languages are `streamsets`, `jexl` and `sqlstream`, and `wrangler` reads the recipes that JEXL stands in.
They share `parsing`, the tables of `templates`, `quoting`, and what they have inherited from `java`. Each has
its own operands and coercions, because that is where they differ: null counts as 0 in StreamSets' arithmetic
and throws in JEXL's, and `'7' + 1` is 8 in the one and '71' in the other.

Nothing here knows an importer. What a name means depends on where the expression stands, so the caller says.
"""


class GapError(ValueError):
    """One part has no faithful translation. The message is the reason, and quotes no credential."""
