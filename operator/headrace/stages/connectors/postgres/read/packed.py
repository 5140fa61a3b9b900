"""Reads a few short values of each row of a table, for less than COPY with its message for each row.

The server joins each column's values, for some pages at a time. Nothing is escaped. Counts tell whether a
value has a separator in it, and the caller then reads the rest in another way.
"""

from collections.abc import Generator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from headrace.plugin.batch import Batch
from headrace.stages.connectors.postgres.session import Session

_PAGES = 256
# Pages do not bound the size of their values, which may be stored elsewhere.
_LONGEST_BYTES = 256
_BETWEEN, _NULL = 31, 30
# Before version 14, each range of pages would cost a whole scan.
_PAGE_COUNT = """
    SELECT pg_relation_size(oid) / current_setting('block_size')::int FROM pg_class
    WHERE oid = %s::regclass AND relkind = 'r' AND NOT relhassubclass
          AND current_setting('server_version_num')::int >= 140000
"""


def read_packed(
    session: Session, relation: str, texts: Mapping[str, str], numbers: Mapping[str, str], condition: str
) -> Generator[Batch, None, str | None]:
    """The named SQL expressions as text, in the session's snapshot. `numbers` are never NULL.

    It returns a condition for the rows that it has not read, if there are any.
    """
    if not (pages := session.value(_PAGE_COUNT, relation)):
        return condition
    between = f"chr({_BETWEEN})"
    short = "CASE WHEN octet_length({0}) > {1} THEN chr({2}) ELSE coalesce({0}, chr({3})) END"
    aggregates = [
        *(
            f"string_agg({short.format(each, _LONGEST_BYTES, _BETWEEN, _NULL)}, {between}), count({each})"
            for each in texts.values()
        ),
        *(f"string_agg(({each})::text, {between}), count(*)" for each in numbers.values()),
    ]
    for page in range(0, pages, _PAGES):
        rest = f"({condition}) AND ctid >= '({page},0)'"
        within = f"{rest} AND ctid < '({page + _PAGES},0)'"
        result = session.raw(f"SELECT count(*), {', '.join(aggregates)} FROM {relation} WHERE {within}")
        rows, *values = (result.get_value(0, place) or b"" for place in range(result.nfields))
        if int(rows):
            pairs = zip(values[::2], values[1::2], strict=True)
            columns = [_unpacked(joined, int(rows), int(present)) for joined, present in pairs]
            if any(each is None for each in columns):
                return rest
            yield pa.table(columns, [*texts, *numbers])
    return None


def _unpacked(joined: bytes, rows: int, present: int) -> pa.Array | None:
    texts = pc.split_pattern(pa.array([joined], pa.string()), chr(_BETWEEN)).flatten()
    is_null = pc.equal(texts, chr(_NULL))
    if (len(texts), is_null.false_count) != (rows, present):
        return None
    return texts if present == rows else pc.if_else(is_null, None, texts)
