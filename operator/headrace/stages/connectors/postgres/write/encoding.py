"""Arrow columns as the text that PostgreSQL reads."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.sql.text_columns import content, is_number, plain
from headrace.stages.connectors.postgres.money import Currency, without_dollars
from headrace.stages.connectors.postgres.write.types import is_list, type_for
from headrace.stages.database.write.encoding import TextEncoder, escaped

# The years 1 to 9999, in days since 1970.
_PLAIN_DAYS = (-719_162, 2_932_896)
_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_TICKS_A_DAY = {"s": 86400, "ms": 86400 * 10**3, "us": 86400 * 10**6, "ns": 86400 * 10**9}


class PostgresEncoder(TextEncoder):
    def __init__(self, currency: Currency) -> None:
        super().__init__()
        self._currency = currency

    def for_copy(self, column: pa.Array, type_: str) -> pa.Array:
        """Text, or what a cast to text spells rightly."""
        kind = column.type
        return column if types.is_integer(kind) or types.is_boolean(kind) else self.text(column, type_)

    def text(self, column: pa.Array, type_: str) -> pa.Array:
        """For a column of that PostgreSQL type."""
        column = plain(column)
        kind = column.type
        if is_list(kind) and type_.endswith("[]"):
            return self._arrays(column, type_[:-2])
        if type_for(kind) == "bytea":
            return self._by_sql(r"'\x' || hex(x)", column)
        if types.is_date32(kind) or (types.is_timestamp(kind) and type_.startswith(("timestamp", "date"))):
            return self._moments(column)
        if is_number(kind) and type_.startswith(("numeric", "real", "double")):
            return column.cast(pa.string())
        texts = self._renderer.text(column)
        if type_ == "money":
            return self._currency.as_input(texts)
        return without_dollars(texts) if type_.startswith("numeric") else texts

    def _moments(self, column: pa.Array) -> pa.Array:
        """Without a zone, since every session is in UTC."""
        kind = column.type
        is_date = types.is_date32(kind)
        column = column if is_date else column.view(pa.timestamp(kind.unit))
        ends = pc.min_max(column.view(pa.int32() if is_date else pa.int64())).as_py().values()
        days = [(end or 0) // (1 if is_date else _TICKS_A_DAY[kind.unit]) for end in ends]
        if _PLAIN_DAYS[0] <= min(days) and max(days) <= _PLAIN_DAYS[1]:
            return column.cast(pa.string())
        return self._by_sql(r"regexp_replace(x::VARCHAR, ' \(BC\)(.*)', '\1 BC')", column)

    def _arrays(self, column: pa.Array, element: str) -> pa.Array:
        values = self.text(column.flatten(), element)
        values = pc.replace_substring(pc.replace_substring(values, "\\", "\\\\"), '"', '\\"')
        items = pc.binary_join_element_wise('"', values, '"', "").fill_null("NULL")
        lengths = pc.list_value_length(column).fill_null(0).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        lists = pa.ListArray.from_arrays(offsets, items, mask=column.is_null())
        return pc.binary_join_element_wise("{", pc.binary_join(lists, ","), "}", "")


def as_lines(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row in the text format of COPY, which the server reads faster than CSV."""
    rows = pc.binary_join_element_wise(
        *map(_escaped, columns), "\t", null_handling="replace", null_replacement=r"\N"
    )
    return pc.binary_join_element_wise(rows, "", "\n")


def _escaped(column: pa.Array) -> pa.Array:
    return escaped(column, _ESCAPES) if types.is_string(column.type) else column.cast(pa.string())


def rows_with_nul(column: pa.Array) -> list[int]:
    """The server would refuse them too, but could not say in which column."""
    if not types.is_string(column.type) or b"\0" not in bytes(content(column)):
        return []
    rows: list[int] = pc.indices_nonzero(pc.match_substring(column, "\0")).to_pylist()
    return rows
