"""What a batch means to the table that it is written to."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch, without_metadata
from headrace.plugin.tables import OP, TABLE, TRUNCATE, TableInfo
from headrace.sql.fields import find_field
from headrace.sql.text_columns import plain
from headrace.stages.database.write_options import DELETED_AT, STAGING_TIMES, DatabaseWrite, Placement

_TIME = pa.timestamp("us", "UTC")


def fields_to_write(batch: Batch, config: DatabaseWrite, now: datetime) -> Batch:
    """Without the metadata that was not asked for, and with the `_sdc_` columns that were."""
    rows = batch.num_rows
    added = {DELETED_AT: pa.nulls(rows, _TIME)} if config.sdc_columns or config.deletes == "Soft" else {}
    if config.sdc_columns:
        time = pa.repeat(pa.scalar(now, _TIME), rows)
        added = dict.fromkeys(STAGING_TIMES, time) | added
    fields = without_metadata(batch, *config.include_metadata)
    for name, column in added.items():
        if name not in fields.column_names:
            fields = fields.append_column(name, column)
    return fields


def scope_value(value: str | int) -> pa.Scalar:
    """With the type that a new column gets for it."""
    with suppress(ValueError):
        if isinstance(value, str) and (day := date.fromisoformat(value)).isoformat() == value:
            return pa.scalar(day)
    return pa.scalar(value)


def with_scope(fields: Batch, placement: Placement) -> tuple[Batch, dict[int, str]]:
    """With the scope's columns; and why rows are refused that have another value in a field of that name."""
    reasons: dict[int, str] = {}
    for name, value in placement.scope:
        own, constant = find_field(name, fields.column_names), scope_value(value)
        if own is None:
            fields = fields.append_column(name, pa.repeat(constant, fields.num_rows))
            continue
        if (column := plain(fields[own].combine_chunks())).type != pa.null():
            try:
                constant = pa.scalar(str(value)).cast(column.type)
            except pa.ArrowException:
                message = (
                    f"scope: the value for '{name}' does not fit the field of that name, a {column.type}"
                )
                raise StageError(message, reason="InvalidOption") from None
            others = pc.indices_nonzero(pc.not_equal(column, constant)).to_pylist()
            reasons |= dict.fromkeys(others, f"its '{own}' lies outside the scope")
        fields = fields.set_column(fields.column_names.index(own), own, pa.repeat(constant, fields.num_rows))
    return fields, reasons


def keys_to_match(
    config: DatabaseWrite,
    placement: Placement,
    info: TableInfo | None,
    fields: Sequence[str],
    own: Sequence[str],
) -> tuple[str, ...]:
    """The fields by which rows are upserted; none for an append. `own` is the target's primary key."""
    if config.mode == "Append":
        return ()
    names = placement.keys or (info.keys if info else ()) or (own if config.mode == "Upsert" else ())
    if not names and (config.mode == "Upsert" or (info and info.changelog)):
        raise StageError(f"rows of {placement} cannot be matched without the option keys", reason="NoKey")
    found = [find_field(name, fields) for name in names]
    if None in found:
        missing = names[found.index(None)]
        raise StageError(f"the records for {placement} lack the key '{missing}'", reason="NoKey")
    scope = tuple(find_field(name, fields) or name for name, _ in placement.scope) if names else ()
    keys = tuple(dict.fromkeys([*scope, *filter(None, found)]))
    # Rows that stop matching may be of merged tables. A log's truncate would empty those all.
    told = {*keys} - {TABLE} if info and info.retracts else {*keys}
    if info and info.changelog and told != {*scope, *info.keys}:
        message = f"a delete from {info.name} has only its own key, so {placement} cannot have another"
        advice = (
            "Remove keys from this stage. To keep several tables apart in one, give each an entry of tables "
            "with a scope, such as scope: [{name: region, value: eu}]"
        )
        raise StageError(f"{message}. {advice}", reason="NoKey")
    if info and info.updated_by and config.mode is None:
        _require_source_key(placement, info, keys, scope)
    return keys


def _require_source_key(
    placement: Placement, info: TableInfo, keys: Sequence[str], scope: Sequence[str]
) -> None:
    if not keys:
        raise StageError(
            f"{info.name} is read by the method Incremental, and its records reach {placement} without its "
            "key, so a row that is updated would be there twice. Give the table the method FullTable. To "
            "keep each form of a row, or if rows never change, state mode: Append on this stage",
            reason="NoKey",
        )
    differing = {*map(str.lower, keys)} ^ {*map(str.lower, info.keys or info.updated_by)}
    if differing - {TABLE, *map(str.lower, scope)}:
        raise StageError(
            f"{info.name} is read by the method Incremental, and {placement} has other keys, so a "
            "row that changes those or stops matching would leave its old form behind. Give the table the "
            "method FullTable. To keep such rows, state mode: Upsert on this stage",
            reason="NoKey",
        )


def between_truncates(batch: Batch) -> Iterator[Batch | Literal["truncate"]]:
    """The runs of a changelog's other changes, and each truncate in its place."""
    start = 0
    for index in pc.indices_nonzero(pc.equal(batch[OP], TRUNCATE)).to_pylist():
        if index > start:
            yield batch.slice(start, index - start)
        yield "truncate"
        start = index + 1
    if start < batch.num_rows:
        yield batch.slice(start)
