"""Makes typed batches of one stream's RECORD messages.

Types come from the stream's schema, and `flattenDepth` makes fields of its objects' members. A field that the
schema lacks gets its type from its first value. A value that its type cannot hold exactly is an error record.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.batch import METADATA, Batch, with_absent
from headrace.plugin.tables import DELETE, UPDATE, TableInfo
from headrace.sql import casts
from headrace.sql.expressions import canonical_type
from headrace.stages.connectors.singer.config import Stream
from headrace.stages.connectors.singer.schemas import type_of
from headrace.stages.database.read.source import labelled
from headrace.stages.database.write_options import DELETED_AT
from headrace.stages.formats.fields import distinct_names
from headrace.stages.formats.json.values import as_text, json_text
from headrace.stages.formats.kinds import BIGINT, DOUBLE, JSON, VARCHAR, Number, settle

Record = dict[str, Any]
_NOT_FINITE = "('NaN', 'Infinity', '-Infinity')"
_MOST_INFERRED = 1000

_SEPARATOR = "__"


class Misfit(NamedTuple):
    row: int
    message: str


class Layout:
    """What a SCHEMA message says of a stream, and what its records show of the fields that it lacks."""

    def __init__(
        self,
        name: str,
        message: dict[str, Json],
        entry: Stream,
        inferred: Mapping[str, str],
        *,
        deletes: bool,
        depth: int = 0,
    ) -> None:
        properties = message["schema"].get("properties") or {}
        declared = {column.name: canonical_type(column.type) for column in entry.column_types}
        types = {field: type_of(schema) for field, schema in properties.items()} | declared
        keys = entry.keys or message.get("key_properties") or []
        self._keys = [keys] if isinstance(keys, str) else keys
        self._name, self._entry = name, entry
        self._may_delete = deletes and bool(keys)
        self._deletes = self._may_delete and (DELETED_AT in types or not properties)
        marks = {DELETED_AT} if self._may_delete else set()
        read = {field: type_ for field, type_ in types.items() if entry.reads(field) and field not in marks}
        whole = {*declared, *self._keys}
        objects = {field: properties[field] for field in read if field not in whole}
        self._flattening = Flattening(name, objects, depth, read)
        self._known = {*types, *marks, *self._flattening.types, *self._flattening.opened()}
        self._known.update(entry.exclude_columns)
        members = tuple(f"{each}__" for each in self._flattening.opened())
        self.inferred = {
            field: type_
            for field, type_ in inferred.items()
            if field not in self._known and (entry.reads(field) or field.startswith(members))
        }
        self._types: dict[str, str] = {}
        self._columns: dict[str, str] = {}
        self._info = TableInfo(name=name)

    def batch(
        self, records: Sequence[Record], load: str | None, connection: duckdb.DuckDBPyConnection
    ) -> tuple[Batch, list[Misfit]]:
        sent = set[str]().union(*records)
        self._deletes |= self._may_delete and DELETED_AT in sent
        if self._deletes:
            records = [self._as_change(record) for record in records]
        flat, broken = self._flattening.apply(records)
        unknown = {*filter(self._entry.reads, sent), *self._flattening.unknown_members(records)} - self._known
        self._settle(flat, unknown)
        batch, misfits = self._typed(flat, connection)
        if unknown:
            # A field may have come under a new name, which a mask of the old one must hear of.
            given = set[str]().union(*flat)
            batch = with_absent(batch, [name for field, name in self._columns.items() if field not in given])
        misfits |= broken
        if load or not self._deletes:
            batch = labelled(batch, self._info.but(load=load))
        else:
            ops = pa.array([DELETE if DELETED_AT in each else UPDATE for each in records], pa.string())
            batch = labelled(batch, self._info.but(changelog=True), ops)
        gone = (
            {row for row, each in enumerate(records) if DELETED_AT in each} if load and self._deletes else ()
        )
        if left_out := {*misfits, *gone}:
            batch = batch.filter([row not in left_out for row in range(len(records))])
        return batch, [Misfit(*each) for each in sorted(misfits.items())]

    def _settle(self, records: Sequence[Record], unknown: set[str]) -> None:
        """A field's first value settles its type, so that where a batch ends changes nothing."""
        for record in records if unknown else ():
            for field, value in record.items():
                if field in unknown and value is not None and self.inferred.get(field, BIGINT) == BIGINT:
                    kind = settle(self.inferred.get(field), [value])
                    self.inferred[field] = kind if isinstance(kind, str) else JSON
        if len(self.inferred) > _MOST_INFERRED:
            message = (
                f"'{self._name}' has over {_MOST_INFERRED} fields that its schema lacks; list some in columns"
            )
            raise StageError(message, reason="ProtocolError")
        self._types = self._flattening.types | self.inferred or dict.fromkeys(sorted(unknown), VARCHAR)
        if not self._types:
            message = f"the stream '{self._name}' has no field to read; name some in columnTypes"
            raise StageError(message, reason="ColumnNotFound")
        if lost := [key for key in self._keys if key not in self._types]:
            raise StageError(
                f"'{self._name}' cannot be read without its key '{lost[0]}'", reason="KeyDropped"
            )
        columns = distinct_names([*METADATA, *self._types])[len(METADATA) :]
        self._columns = dict(zip(self._types, columns, strict=True))
        self._info = self._info.but(keys=tuple(self._columns[key] for key in self._keys))

    def _as_change(self, record: Record) -> Record:
        """A delete keeps only its keys and its mark, and nothing else has the mark."""
        if record.get(DELETED_AT):
            return {field: record.get(field) for field in (*self._keys, DELETED_AT)}
        return {field: value for field, value in record.items() if field != DELETED_AT}

    def _typed(
        self, records: Sequence[Record], connection: duckdb.DuckDBPyConnection
    ) -> tuple[Batch, dict[int, str]]:
        texts = pa.table(
            {
                self._columns[field]: _texts([record.get(field) for record in records], type_)
                for field, type_ in self._types.items()
            }
        )
        values = ", ".join(_cast(self._columns[field], type_) for field, type_ in self._types.items())
        batch = sql.query(connection, f"SELECT {values} FROM batch", texts)
        misfits: dict[int, str] = {}
        for position, (field, type_) in enumerate(self._types.items()):
            text = texts.column(position).combine_chunks()
            if type_ == JSON:
                batch = batch.set_column(position, self._columns[field], text.cast(pa.json_()))
            lost = pc.and_(text.is_valid(), batch.column(position).combine_chunks().is_null())
            for row in pc.indices_nonzero(lost).to_pylist():
                advice = "give it another type in columnTypes"
                misfits.setdefault(row, f"'{field}' cannot be held as {type_} without loss; {advice}")
        return batch, misfits


def _texts(values: list[Any], type_: str) -> pa.Array:
    if type_ == JSON:
        return pa.array([None if each is None else json_text(each) for each in values], pa.string())
    if type_ == DOUBLE:
        # The cast would round a long number, and refuses an empty text.
        values = ["" if type(each) is Number and not each.fits(DOUBLE) else each for each in values]
    return pa.array(map(as_text, values), pa.string(), size=len(values))


def _cast(column: str, type_: str) -> str:
    name = sql.identifier(column)
    value = casts.strict_cast(name, VARCHAR, VARCHAR if type_ == JSON else type_)
    if type_ == DOUBLE:
        value = f"CASE WHEN {name} IN {_NOT_FINITE} THEN TRY_CAST({name} AS DOUBLE) ELSE {value} END"
    return f"{value} AS {name}"


class Flattening:
    def __init__(
        self, stream: str, schemas: Mapping[str, Json], depth: int, types: Mapping[str, str]
    ) -> None:
        """`schemas` has those of the fields in `types` that may be taken apart."""
        self.types: dict[str, str] = {}
        self._stream = stream
        # The members of each object that is taken apart. Outer ones come first.
        self._members: dict[str, list[str]] = {}
        for field, type_ in types.items():
            self._add(field, schemas.get(field), type_, depth)

    def _add(self, name: str, schema: Json, type_: str, depth: int) -> None:
        if name in self.types or name in self._members:
            message = f"flattenDepth would give '{self._stream}' two fields named '{name}'"
            raise StageError(message, reason="FieldExists")
        members = schema.get("properties") if depth and isinstance(schema, dict) else None
        if not (members and isinstance(members, dict)):
            self.types[name] = type_
            return
        self._members[name] = list(members)
        for member, inner in members.items():
            self._add(name + _SEPARATOR + member, inner, type_of(inner), depth - 1)

    def apply(self, records: Sequence[dict[str, Any]]) -> tuple[Sequence[dict[str, Any]], dict[int, str]]:
        """The flat records, and what is wrong with those that have something else in an object's place."""
        if not self._members:
            return records, {}
        flat, broken = [dict(each) for each in records], {}
        for row, record in enumerate(flat):
            for name, value in self._open(record):
                if not isinstance(value, dict):
                    broken[row] = f"'{name}' is no object; give it the type JSON in columnTypes"
        return flat, broken

    def opened(self) -> set[str]:
        return set(self._members)

    def unknown_members(self, records: Sequence[dict[str, Any]]) -> set[str]:
        """Members that were sent, but that the schema lacks."""
        return {
            name + _SEPARATOR + member
            for record in (records if self._members else ())
            for name, value in self._open(dict(record))
            if isinstance(value, dict)
            for member in value.keys() - self._members[name]
        }

    def _open(self, record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Adds the members to the record, and yields each object that is not null."""
        for name, members in self._members.items():
            if (value := record.get(name)) is not None:
                if isinstance(value, dict):
                    for member, inner in value.items():
                        field = name + _SEPARATOR + member
                        record[field] = inner if member in members else record.get(field, inner)
                yield name, value
