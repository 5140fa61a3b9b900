"""Values as the text that a staged file holds, and the rows that their columns would refuse.

Snowflake takes seconds to try a file, so what fits is decided here.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.sql.casts import strict_cast
from headrace.sql.text_columns import Renderer
from headrace.stages.connectors.snowflake.write.types import SEMI_STRUCTURED, Type, type_for

_LONGEST = 1 << 24
_IN_DUCKDB = {
    "BOOLEAN": "BOOLEAN",
    "FLOAT": "DOUBLE",
    "BINARY": "BLOB",
    "DATE": "DATE",
    "TIME": "TIME",
    "TIMESTAMP_NTZ": "TIMESTAMP",
    **dict.fromkeys(["TIMESTAMP_TZ", "TIMESTAMP_LTZ"], "TIMESTAMP WITH TIME ZONE"),
    **dict.fromkeys(SEMI_STRUCTURED, "JSON"),
}
# These leave out infinity, years BC and beyond 9999, and the time 24:00.
_SHAPES = {
    "DATE": r"^\d{4}-\d\d-\d\d$",
    "TIME": r"^([01]\d|2[0-3]):",
    **dict.fromkeys(["TIMESTAMP_NTZ", "TIMESTAMP_TZ", "TIMESTAMP_LTZ"], r"^\d{4}-\d\d-\d\dT\d"),
    "OBJECT": r"^\s*\{",
    "ARRAY": r"^\s*\[",
}


class TextEncoder:
    def __init__(self) -> None:
        self._renderer = Renderer()
        self._duckdb = sql.connect()

    def spell(self, column: pa.Array, type_: Type) -> tuple[pa.Array, list[int]]:
        """The texts, and the rows whose value the type cannot hold exactly."""
        if column.null_count == len(column):
            return pa.nulls(len(column), pa.string()), []
        values = self._converted(column, type_)
        texts = self._renderer.text(values)
        unfit = pc.and_(column.is_valid(), texts.is_null())
        for fault in _faults(values, texts, type_):
            unfit = pc.or_(unfit, fault.fill_null(False))
        return texts, pc.indices_nonzero(unfit).to_pylist()

    def _converted(self, column: pa.Array, type_: Type) -> pa.Array:
        is_number = type_.family == "NUMBER"
        target = f"DECIMAL({type_.size},{type_.scale})" if is_number else _IN_DUCKDB.get(type_.family)
        if target is None or type_for(column.type) == type_.staged:
            return column
        if type_for(column.type) == "VARCHAR":
            column = self._renderer.text(column)
        relation = self._duckdb.from_arrow(pa.table({"x": column}))
        cast = strict_cast("x", str(relation.types[0]), target)
        return sql.fetch(relation.project(f"{cast} AS x"))["x"].combine_chunks()


def _faults(values: pa.Array, texts: pa.Array, type_: Type) -> Iterator[pa.Array]:
    if shape := _SHAPES.get(type_.family):
        yield pc.invert(pc.match_substring_regex(texts, shape))
    if type_.family == "BINARY":
        yield pc.greater(pc.binary_length(values), type_.size or _LONGEST // 2)
    if type_.family in ("VARCHAR", *SEMI_STRUCTURED):
        yield pc.greater(pc.utf8_length(texts), type_.size or _LONGEST)
        yield pc.greater(pc.binary_length(texts), max(type_.size or 0, _LONGEST))
