"""JEXL, the language of Wrangler's expressions and of CDAP's conditions.

Its operators go by their operands' types: `+` adds or joins, and `/` of integers drops the remainder. An
export's schemas tell most types, so an operand carries DuckDB's type (`values`). Where they do not, and the
result would depend on it, the expression is a gap.
"""
