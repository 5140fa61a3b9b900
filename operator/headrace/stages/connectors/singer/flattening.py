"""Makes fields of the members that a stream's schema gives its objects."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.stages.connectors.singer.schemas import type_of

_SEPARATOR = "__"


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

    def strangers(self, records: Sequence[dict[str, Any]]) -> set[str]:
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
