"""Records as the bodies, keys and headers of messages."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.wording import did_you_mean
from headrace.plugin.batch import METADATA, Batch, Rejected
from headrace.plugin.tables import table_of
from headrace.sql.fields import find_field
from headrace.sql.text_columns import Renderer, arrays, joined
from headrace.stages.messages.bodies import Refusal
from headrace.stages.messages.config import WritesMessages, WritesRecords

_BAD_HEADERS = Refusal("HeadersInvalid", "the value of headersField is not an object")


class Outgoing(NamedTuple):
    row: int
    body: bytes | None
    key: bytes | None
    headers: dict[str, str] | None


class Encoder:
    def __init__(self) -> None:
        self._renderer = Renderer()

    def objects(self, batch: Batch, config: WritesRecords) -> list[bytes]:
        """A field that a database's log left out stays out, as NULL would say that it was cleared."""
        table = table_of(batch)
        unwanted = METADATA.difference(config.include_metadata).union(table.absent if table else ())
        shown = batch.select([name for name in batch.column_names if name not in unwanted])
        texts = joined(self._renderer.objects(shown.column_names, arrays(shown)), batch.num_rows)
        objects: list[bytes] = texts.cast(pa.binary()).to_pylist()
        return objects

    def messages(self, batch: Batch, config: WritesMessages) -> tuple[list[Outgoing], dict[int, Refusal]]:
        if config.format == "json":
            bodies: list[bytes | None] = [*self.objects(batch, config)]
        else:
            bodies = self._bytes(batch, config.body_field, as_text=config.format == "text")
        keys, headers = self._bytes(batch, config.key_field), self._bytes(batch, config.headers_field)
        messages, refused = [], {}
        for row, (body, key, text) in enumerate(zip(bodies, keys, headers, strict=True)):
            if text is None:
                messages.append(Outgoing(row, body, key, None))
            elif (parsed := _headers(text)) is None:
                refused[row] = _BAD_HEADERS
            else:
                messages.append(Outgoing(row, body, key, parsed))
        return messages, refused

    def _bytes(self, batch: Batch, field: str | None, *, as_text: bool = False) -> list[bytes | None]:
        if field is None:
            return [None] * batch.num_rows
        if (name := find_field(field, batch.column_names)) is None:
            hint = did_you_mean(field, batch.column_names)
            raise StageError(f"the records have no field '{field}'{hint}", reason="UnknownField")
        [column] = arrays(batch.select([name]))
        if as_text or column.type not in (pa.binary(), pa.large_binary()):
            column = self._renderer.text(column)
        values: list[bytes | None] = column.cast(pa.binary()).to_pylist()
        return values


def rejections(batch: Batch, refused: Mapping[int, Refusal]) -> list[Rejected]:
    rows = defaultdict(list)
    for row, refusal in sorted(refused.items()):
        rows[refusal].append(row)
    return [Rejected(batch.take(each), *refusal) for refusal, each in rows.items()]


def _headers(text: bytes) -> dict[str, str] | None:
    try:
        found = json.loads(text, parse_int=str, parse_float=str)
        if not isinstance(found, dict):
            return None
        headers = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in found.items()
            if value is not None
        }
        # Half a surrogate pair is valid in JSON, and cannot be sent.
        json.dumps(headers, ensure_ascii=False).encode()
    except ValueError:
        return None
    return headers
