"""Records between stages: Arrow tables, with record metadata in reserved columns."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa

from headrace.sql.fields import find_field
from headrace.sql.metadata import METADATA_FIELDS, RUN
from headrace.sql.metadata import SOURCE as SOURCE

Batch: TypeAlias = pa.Table

# A record's place in what its origin read. It keeps a union of lanes in order, and is the engine's own.
ROW = "_hr_row"
METADATA = METADATA_FIELDS | {ROW}
# Above a mask or a drop, an origin of JSON adds each record's text, if that may tell a null from a missing
# key. The engine takes it off before any stage sees it.
LINE = "_hr_line"

_ABSENT = b"headrace.absent"


@dataclass(frozen=True)
class Rejected:
    """Records that a stage refuses for one reason, as they entered it. The message quotes no value."""

    records: Batch
    code: str
    message: str
    # Each record's line in its source, if the origin that read it refused it and can tell.
    lines: Sequence[int | None] = ()


@dataclass(frozen=True)
class Unparsed:
    """Input that an origin could not make a record of. The message quotes no value."""

    code: str
    message: str
    # Such as `orders/a.jsonl:6`. It stands in for the text where a mask lies downstream.
    position: str
    text: str


def numbered(batch: Batch) -> Batch:
    """With the ROW column, which every batch inside the engine has."""
    if ROW in batch.column_names:
        batch = batch.drop_columns([ROW])
    columns = [*batch.columns, pa.arange(0, batch.num_rows)]
    return pa.Table.from_arrays(columns, [*batch.column_names, ROW], metadata=batch.schema.metadata)


def without_metadata(batch: Batch, *but: str) -> Batch:
    return batch.select([name for name in batch.column_names if name not in METADATA or name in but])


def with_fields(batch: Batch, values: Mapping[str, pa.Array | pa.ChunkedArray]) -> Batch:
    """Sets fields, each in its place if the batch has it."""
    for name, column in values.items():
        if existing := find_field(name, batch.column_names):
            batch = batch.set_column(batch.column_names.index(existing), existing, column)
        else:
            batch = batch.append_column(name, column)
    return batch


def with_run(batch: Batch, run: str) -> Batch:
    return with_fields(batch, {RUN: pa.repeat(run, batch.num_rows)})


def absent_in(batch: Batch) -> frozenset[str]:
    """The columns that are NULL only because the input has no such field, as when an earlier file had it."""
    text = (batch.schema.metadata or {}).get(_ABSENT)
    return frozenset(json.loads(text) if text else ())


def with_absent(batch: Batch, names: Collection[str]) -> Batch:
    others = {key: value for key, value in (batch.schema.metadata or {}).items() if key != _ABSENT}
    if names:
        return batch.replace_schema_metadata(others | {_ABSENT: json.dumps(sorted(names))})
    return batch.replace_schema_metadata(others or None) if absent_in(batch) else batch
