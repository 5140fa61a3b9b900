"""Arrow columns as the text that a database loads. Each database adds the forms that only it reads."""

from collections.abc import Mapping
from functools import cached_property

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.sql.text_columns import Renderer, content


class TextEncoder:
    def __init__(self) -> None:
        self._renderer = Renderer()

    @cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        """Most columns never need it."""
        return sql.connect()

    def _by_sql(self, expression: str, column: pa.Array) -> pa.Array:
        """The expression reads the column as `x`."""
        result = self._duckdb.from_arrow(pa.table({"x": column})).project(expression).to_arrow_table()
        return result.column(0).combine_chunks()


def escaped(texts: pa.Array, escapes: Mapping[str, str]) -> pa.Array:
    """`escapes` begins with the backslash, so that no escape is escaped again."""
    data = bytes(content(texts))
    for character, escape in escapes.items():
        if character.encode() in data:
            texts = pc.replace_substring(texts, character, escape)
    return texts
