"""Feeds a target, and ends it at each checkpoint.

Singer has no way to ask for a flush. What every target does is to flush at the end of its input, print
the last STATE and exit with 0. So that is the proof, and the next batch starts the target again.
"""

import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.batch import Batch, Rejected, with_fields, without_metadata
from headrace.plugin.context import Context
from headrace.plugin.destination import Destination
from headrace.plugin.tables import DELETE, OP, TableInfo, table_of
from headrace.sql.fields import find_field
from headrace.sql.text_columns import Renderer, arrays, content, joined
from headrace.stages.connectors.singer.config import SingerWrite
from headrace.stages.connectors.singer.process import ChildProcess
from headrace.stages.connectors.singer.schemas import schema_of
from headrace.stages.database.write.rows import between_truncates
from headrace.stages.database.write_options import DELETED_AT


@dataclass
class _Stream:
    name: str
    source: str | None
    # The last SCHEMA that the running target was sent.
    schema: Json = None
    load: str | None = None
    version: int | None = None


class TargetDestination(Destination):
    def __init__(self, config: SingerWrite, context: Context) -> None:
        self._config = config
        self._context = context
        self._renderer = Renderer()
        self._target: ChildProcess | None = None
        self._streams: dict[str, _Stream] = {}

    def write(self, batch: Batch) -> Sequence[Rejected]:
        info = table_of(batch)
        stream = self._stream(info)
        if (load := info.load if info else None) != stream.load:
            self._close_load(stream)
            stream.load = load
            if load:
                self._next_version(stream)
        batch, rejected = _without_non_numbers(batch)
        is_changelog = bool(info and info.changelog)
        metadata = self._config.include_metadata
        self._describe(stream, _fields(batch, is_changelog, metadata).schema, info)
        for part in between_truncates(batch) if is_changelog else [batch]:
            if isinstance(part, str):
                self._truncate(stream)
            else:
                self._send_records(stream, _fields(part, is_changelog, metadata))
        return rejected

    def prepare(self) -> Json:
        if self._target is None:
            return None
        for stream in self._streams.values():
            self._close_load(stream)
            stream.schema = None
        mark = uuid.uuid4().hex
        self._send({"type": "STATE", "value": {"bookmarks": {}, "headrace_flush": mark}})
        self._target.end_input()
        printed = b"".join(self._target.output())
        self._target.require_success()
        if self._config.echoes_state and mark.encode() not in printed:
            what = "ended without printing the last STATE (if it never does, set echoesState: false)"
            raise self._target.failure(what, "FlushUnproved")
        self.close()
        return None

    def close(self) -> None:
        if self._target:
            self._target.close()
        self._target = None

    def _stream(self, info: TableInfo | None) -> _Stream:
        source = info.name if info else None
        if not (name := self._config.stream_of(source)):
            message = "these records are of no table, so the option stream is needed"
            raise StageError(message, reason="NoTable")
        stream = self._streams.setdefault(name, _Stream(name, source))
        if stream.source != source and (stream.version or (info and (info.load or info.changelog))):
            message = f"{stream.source} and {source} would remove each other's rows in the stream '{name}'"
            raise StageError(message, reason="TablesCollide")
        return stream

    def _describe(self, stream: _Stream, fields: pa.Schema, info: TableInfo | None) -> None:
        wanted = self._config.keys or (info.keys if info else ())
        keys = [find_field(key, fields.names) for key in wanted]
        if None in keys:
            message = f"the records for '{stream.name}' lack the key '{wanted[keys.index(None)]}'"
            raise StageError(message, reason="NoKey")
        schema = {"type": "object", "properties": {field.name: schema_of(field.type) for field in fields}}
        described = {"type": "SCHEMA", "stream": stream.name, "schema": schema, "key_properties": keys}
        if described != stream.schema:
            self._send(described)
            stream.schema = described

    def _send_records(self, stream: _Stream, fields: Batch) -> None:
        envelope = {"type": "RECORD", "stream": stream.name} | (
            {"version": stream.version} if stream.version else {}
        )
        head = json.dumps(envelope).removesuffix("}") + ', "record": '
        record = self._renderer.objects(fields.column_names, arrays(fields))
        self._feed(content(joined([head, *record, "}\n"], fields.num_rows)))

    def _truncate(self, stream: _Stream) -> None:
        if not self._config.activate_version:
            message = f"{stream.source} was truncated, which a target can be told only with activateVersion"
            raise StageError(message, reason="TruncateRefused")
        self._next_version(stream)
        self._activate(stream)

    def _next_version(self, stream: _Stream) -> None:
        if self._config.activate_version:
            stream.version = max(time.time_ns() // 10**6, (stream.version or 0) + 1)

    def _close_load(self, stream: _Stream) -> None:
        if stream.load and stream.version:
            self._activate(stream)
        stream.load = None

    def _activate(self, stream: _Stream) -> None:
        self._send({"type": "ACTIVATE_VERSION", "stream": stream.name, "version": stream.version})

    def _send(self, message: dict[str, Json]) -> None:
        self._feed(json.dumps(message).encode() + b"\n")

    def _feed(self, data: bytes | memoryview) -> None:
        self._target = self._target or ChildProcess(self._config, self._context, {}, fed=True)
        self._target.feed(data)


def _fields(batch: Batch, is_changelog: bool, metadata: Sequence[str]) -> Batch:
    if is_changelog:
        now = pa.scalar(datetime.now(UTC), pa.timestamp("us", "UTC"))
        batch = with_fields(batch, {DELETED_AT: pc.if_else(pc.equal(batch[OP], DELETE), now, None)})
    return without_metadata(batch, *metadata)


def _without_non_numbers(batch: Batch) -> tuple[Batch, list[Rejected]]:
    """JSON has no NaN or infinity, and one text in a field of numbers would end the target."""
    rejected = []
    for name in [field.name for field in batch.schema if pa.types.is_floating(field.type)]:
        sound = pc.is_finite(batch[name]).fill_null(True)
        if pc.all(sound).as_py() is False:
            message = f"'{name}' is NaN or infinite, which JSON cannot hold"
            rejected.append(Rejected(batch.filter(pc.invert(sound)), "RowRefused", message))
            batch = batch.filter(sound)
    return batch, rejected
