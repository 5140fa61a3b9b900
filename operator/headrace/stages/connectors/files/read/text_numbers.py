"""Notices the fields that were inferred as text, but hold numbers or dates, which have another order."""

import pyarrow as pa
import pyarrow.compute as pc

from headrace.plugin.batch import Batch
from headrace.sql.text_columns import content
from headrace.stages.connectors.files.read import spellings
from headrace.stages.storage.paths import Format

_SAMPLE_ROWS, _SAMPLE_VALUES = 1000, 40
_SHORTEST_CODE = 4
# No number or date is longer, so the rest of such a value need not be searched for one.
_LONGEST_VALUE = 1000


def misordered(records: Batch, format_: Format | None, settled: set[str]) -> dict[str, str]:
    """Each such field with what is wrong and what settles it. Those in `settled` are not looked at."""
    found = {}
    for name, column in zip(records.column_names, records.columns, strict=True):
        if column.type != pa.string() or name.lower() in settled:
            continue
        sample = column.slice(0, _SAMPLE_ROWS).unique().drop_null()[:_SAMPLE_VALUES]
        values = [value[:_LONGEST_VALUE] for value in sample.to_pylist()]
        if values and all(map(spellings.is_plain_number, values)):
            odd = _odd_values(column)
            # Numbers that are all in quotes are meant as text, and so are codes of one length.
            if not odd and (format_ in ("json", "jsonl") or _are_codes(column)):
                continue
            values += odd
        if problem := spellings.why_misordered(name, values, is_csv=format_ in ("csv", "xlsx")):
            found[name] = problem
    return found


def _are_codes(column: pa.ChunkedArray) -> bool:
    shortest, longest = pc.min_max(pc.binary_length(column)).as_py().values()
    return bool(shortest == longest >= _SHORTEST_CODE and pc.all(pc.ascii_is_decimal(column)).as_py())


def _odd_values(column: pa.ChunkedArray) -> list[str]:
    if not any(bytes(content(chunk)).translate(None, b".0123456789") for chunk in column.chunks):
        return []
    return list(column.filter(pc.match_substring_regex(column, r"[^-.\d]|[-.]$"))[:1].to_pylist())
