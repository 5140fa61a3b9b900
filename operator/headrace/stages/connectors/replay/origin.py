"""Turns stored error records back into the typed records that failed."""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.plan import EVERY_FIELD
from headrace.plugin.batch import SOURCE, Batch
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Origin, Position
from headrace.sql.casts import NULL_TYPE, is_nested
from headrace.sql.expressions import canonical_type
from headrace.sql.fields import FieldSet, fields_named
from headrace.sql.json_sql import key_pointer
from headrace.stages.connectors.replay.config import ErrorsRead

_CHOSEN = """
    SELECT CAST(record AS JSON) AS record, metadata ->> 'source' AS source, metadata ->> 'types' AS types,
           metadata ->> 'redacted' AS redacted, metadata ->> 'op' AS op,
           coalesce(metadata ->> 'masks', CASE WHEN job != getvariable('jobs')[1] OR NOT coalesce(
               list_contains(CAST(getvariable('alikeVersions') AS BIGINT[]), TRY_CAST(version AS BIGINT)),
               false) THEN '{}' END) AS masks
    FROM (SELECT * REPLACE (CAST(metadata AS JSON) AS metadata, CAST(time AS TIMESTAMPTZ) AS time) FROM batch)
    WHERE stage = getvariable('stage') AND (job = getvariable('retries') OR (
        list_contains(getvariable('jobs'), job)
        AND coalesce(time >= CAST(getvariable('since') AS TIMESTAMPTZ), true)
        AND coalesce(time < CAST(getvariable('until') AS TIMESTAMPTZ), true)))
"""
_CHANGES = (
    "some of them are changes, and applying an old change would undo newer ones. "
    "Sync the table again instead, with `headrace reset`"
)
_REDACTED = (
    "some of them lack the fields that a mask covers, or a drop. Read the source again instead, with "
    "`headrace backfill` or `headrace reset`. With errorRecords: Full, future errors can be replayed"
)
_MASKED_OTHERWISE = (
    "the masks before the stage are not those that {} went through, so it would be written in clear, "
    "or masked in another way. Read the source again instead, with `headrace backfill` or `headrace reset`. "
    "To leave out the errors from before that edit, give --since"
)


class StoredErrors(Origin):
    def __init__(self, config: ErrorsRead, context: Context) -> None:
        self._files = config.files().open(context)
        self._unneeded = config.unneeded
        self._removed = FieldSet.load(config.removed)
        self._masks = config.masks
        self._connection = sql.connect(
            config.model_dump(
                mode="json", include={"stage", "jobs", "since", "until", "retries", "alike_versions"}
            )
        )

    def read(self, start: Position) -> Generator[Emission, None, None]:
        for emission in self._files.read(start):
            if emission.unparsed:
                line = emission.unparsed[0]
                raise StageError(f"{line.position} is no error record: {line.message}", reason="CannotReplay")
            if emission.records is not None:
                for records in self._restore(sql.query(self._connection, _CHOSEN, emission.records)):
                    yield Emission(records, unfinished=True)
            yield replace(emission, records=None)

    def close(self) -> None:
        self._files.close()

    def _restore(self, errors: Batch) -> Iterator[Batch]:
        lists = pc.unique(errors["redacted"]).drop_null().to_pylist()
        redacted = {name.lower(): name for each in lists for name in json.loads(each)}
        redacted = {
            key: name for key, name in redacted.items() if key == EVERY_FIELD or key not in self._removed
        }
        has_changes = errors["op"].null_count < errors.num_rows
        if has_changes or not all(fields_named(name, self._unneeded) for name in redacted):
            why = _CHANGES if has_changes else _REDACTED
            raise StageError(f"these error records cannot be replayed: {why}", reason="CannotReplay")
        for types in pc.unique(errors["types"]).drop_null().to_pylist():
            fields = {name: type_ for name, type_ in json.loads(types).items() if name not in self._removed}
            fields |= {name: NULL_TYPE for name in redacted.values() if not fields_named(name, fields)}
            values = [
                f"{_value(name, type_)} AS c{index}" for index, (name, type_) in enumerate(fields.items())
            ]
            alike = errors.filter(pc.equal(errors["types"], types))
            for masks in pc.unique(alike["masks"]).drop_null().to_pylist():
                _require_same_masks(fields, json.loads(masks), self._masks)
            alike = alike.append_column(
                "digits", [list(map(_fractions_as_text, alike["record"].to_pylist()))]
            )
            table: pa.Table = sql.query(
                self._connection, f"SELECT {', '.join([*values, 'source'])} FROM batch", alike
            )
            yield table.rename_columns([*fields, SOURCE])


def _require_same_masks(
    fields: Iterable[str], then: Mapping[str, list[str]], now: Mapping[str, list[str]]
) -> None:
    differing = [f"'{name}'" for name in fields if then.get(name.lower()) != now.get(name.lower())]
    if EVERY_FIELD in then or EVERY_FIELD in now:
        # A masked value may be in any field, so all the masks must be the same.
        is_same = set().union(*then.values()) == set().union(*now.values())
        differing = [] if is_same else differing or ["a field"]
    if differing:
        why = _MASKED_OTHERWISE.format(differing[0])
        raise StageError(f"these error records cannot be replayed: {why}", reason="CannotReplay")


def _fractions_as_text(record: str) -> str:
    """DuckDB would read a long decimal in JSON as a double."""
    return json.dumps(json.loads(record, parse_float=str))


def _value(name: str, type_: str) -> str:
    if type_ == NULL_TYPE:
        return "NULL"
    pointer, type_ = key_pointer(name), canonical_type(type_)
    if type_ == "BLOB":
        return f"from_base64(record ->> {pointer})"
    record = "digits" if "DECIMAL(" in type_ else "record"
    if type_ == "JSON" or is_nested(type_):
        return f"CAST(nullif({record} -> {pointer}, 'null') AS {type_})"
    return f"CAST({record} ->> {pointer} AS {type_})"
