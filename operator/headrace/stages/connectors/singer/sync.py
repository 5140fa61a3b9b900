"""Turns the messages of one run of a tap into emissions and bookmarks. It knows nothing of processes.

A STATE is handed over only together with, or after, every record that came before it. No checkpoint falls
inside a load, since a load removes every row that it lacks.
"""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.model import Json, Model
from headrace.plugin.batch import Unparsed
from headrace.plugin.context import Context
from headrace.plugin.events import Event
from headrace.plugin.origin import Cursor, Emission, Position
from headrace.stages.connectors.singer.catalog import FULL_TABLE, Choice
from headrace.stages.connectors.singer.config import SingerRead
from headrace.stages.connectors.singer.records import Layout, Record
from headrace.stages.formats.decoder import MALFORMED, MISFIT
from headrace.stages.formats.json import values as json_values

SPLIT = "tap"
_MOST_BYTES = 4 << 20


class Bookmarks(Model):
    # The last STATE, as text: the API server would round its long numbers and reorder its keys.
    state: str | None = None
    # Each stream's last version.
    versions: dict[str, str] = {}
    # The token with which each stream was last reset.
    resyncs: dict[str, str] = {}
    # Each stream's fields that its schema lacks, with the types that their values have settled.
    inferred: dict[str, list[tuple[str, str]]] = {}

    @classmethod
    def initial(cls, state: Json) -> Self:
        return cls(state=json.dumps(state) if state else None)

    def streams(self) -> set[str]:
        marks = self._parsed().get("bookmarks")
        return set(marks) if isinstance(marks, dict) else set()

    def cursors(self) -> Iterator[Cursor]:
        """Only from the usual keys. A tap may keep anything in its state, such as a token."""
        marks = self._parsed().get("bookmarks")
        for stream, mark in marks.items() if isinstance(marks, dict) else ():
            mark, era = mark if isinstance(mark, dict) else {}, self.resyncs.get(stream)
            if isinstance(value := mark.get("replication_key_value"), str | int | float):
                yield Cursor(stream, str(value), str(mark.get("replication_key") or "*"), era)
            elif "lsn" in mark:
                yield Cursor(stream, str(mark["lsn"]), None, era)
            elif "log_file" in mark:
                yield Cursor(stream, f"{mark['log_file']}:{mark.get('log_pos')}", None, era)

    def after_resets(self, tokens: Mapping[str, str]) -> Self:
        """Without the bookmarks of the streams that the Job has asked to have synced anew."""
        due = [name for name, token in tokens.items() if self.resyncs.get(name) != token]
        state = self._parsed()
        kept = self.but(
            resyncs=dict(tokens), inferred={k: v for k, v in self.inferred.items() if k not in due}
        )
        if due and isinstance(marks := state.get("bookmarks"), dict):
            state["bookmarks"] = {name: mark for name, mark in marks.items() if name not in due}
            return kept.but(state=json_values.json_text(state))
        return kept

    def starts_load(self, stream: Choice, version: str, *, announced: bool) -> bool:
        """Whether all of the stream follows. In doubt no, since a load removes every row that it lacks.

        A version that the tap was started with continues an earlier sync. One that is new to us may
        belong to an incremental stream that another runner began.
        """
        marks = self._parsed().get("bookmarks")
        mark = marks.get(stream.name) if isinstance(marks, dict) else None
        last = self.versions.get(stream.name)
        if version == last or (isinstance(mark, dict) and version == mark.get("version")):
            return False
        return stream.method == FULL_TABLE or (announced and last is not None)

    def _parsed(self) -> dict[str, Json]:
        state = json_values.parse((self.state or "{}").encode())
        return state if isinstance(state, dict) else {}


@dataclass
class _Stream:
    choice: Choice
    schema: Any = None
    layout: Layout | None = None
    version: str | None = None
    load: str | None = None
    # Each record that is yet to be emitted, with its line's number and text.
    waiting: list[tuple[Record, int, bytes]] = field(default_factory=list)


class Sync:
    def __init__(
        self,
        config: SingerRead,
        context: Context,
        choices: Sequence[Choice],
        start: Bookmarks,
        redacted: Callable[[bytes], str],
    ) -> None:
        self.bookmarks = self._start = start
        self._config = config
        self._context = context
        self._redacted = redacted
        self._streams = {choice.name: _Stream(choice) for choice in choices}
        self._duckdb = sql.connect()
        self._ready: list[Emission] = []
        self._line = self._rows = self._bytes = 0
        self._announce()

    @property
    def is_full(self) -> bool:
        return self._rows >= self._context.batch_size or self._bytes >= _MOST_BYTES

    def take(self, line: bytes) -> None:
        self._line += 1
        if not line.strip():
            return
        self._rows += 1
        self._bytes += len(line)
        message = json_values.parse(line)
        problem = message.partition(";")[0] if isinstance(message, str) else self._follow(message, line)
        if problem:
            garbage = self._unparsed(MALFORMED, f"not a Singer message: {problem}", self._line, line)
            self._ready.append(Emission(unparsed=[garbage]))

    def emissions(self) -> Iterator[Emission]:
        """All that was taken. Only the last one has a position, and a checkpoint may follow only that."""
        for stream in self._streams.values():
            self._pack(stream)
        ready, self._ready, self._rows, self._bytes = self._ready, [], 0, 0
        yield from (replace(each, unfinished=True) for each in ready)
        is_loading = any(stream.load for stream in self._streams.values())
        yield Emission(position=Position({SPLIT: self.bookmarks.dump()}), unfinished=is_loading)

    def end(self) -> None:
        """The tap has succeeded, so a load that it announced and never closed is whole."""
        for stream in self._streams.values():
            self._close_load(stream)

    def _follow(self, message: dict[str, Any], line: bytes) -> str | None:
        if isinstance(kind := message.get("type"), str):
            message["type"] = kind.upper()
        match message:
            case {"type": "RECORD", "stream": str(name), "record": dict(record)}:
                self._record(self._stream(name), record, message.get("version"), line)
            case {"type": "SCHEMA", "stream": str(name), "schema": dict()}:
                self._schema(self._stream(name), message)
            case {"type": "STATE", "value": value}:
                self.bookmarks = self.bookmarks.but(state=json_values.as_text(value))
            case {"type": "ACTIVATE_VERSION", "stream": str(name), "version": str(version)}:
                self._activate(self._stream(name), str(version))
            case {"type": "RECORD" | "SCHEMA" | "STATE" | "ACTIVATE_VERSION"}:
                return f"a part of this {kind} is missing or has the wrong type"
            case {"type": "BATCH"}:
                raise self._violation("sent a BATCH, which is not supported; remove batch_config")
            case {"type": "METRIC"}:
                pass
            case _:
                return "its type is missing or unknown"
        return None

    def _stream(self, name: str) -> _Stream:
        if name in self._streams:
            return self._streams[name]
        alike = [each for each in self._streams.values() if each.choice.alias == name]
        chosen = [each for each in alike if each.choice.entry]
        if len(chosen) > 1:
            raise self._violation(f"calls several streams '{name}'; read them in separate stages")
        if not alike:
            alike = [_Stream(Choice.unlisted(name, self._config))]
            self._streams[name] = alike[0]
            self._announce()
            if not alike[0].choice.entry:
                self._context.warn(f"the stream '{name}' is not among streams, so it is left out")
        return (chosen or alike)[0]

    def _announce(self) -> None:
        names = [name for name, stream in self._streams.items() if stream.choice.entry]
        self._context.catalog.announce(self._context.stage, names)

    def _schema(self, stream: _Stream, message: dict[str, Any]) -> None:
        if stream.choice.entry and message != stream.schema:
            self._pack(stream)
            choice, deletes, depth = stream.choice, self._config.changelog(), self._config.flatten_depth
            inferred = dict(self.bookmarks.inferred.get(choice.name, ()))
            stream.layout = Layout(
                choice.name, message, stream.choice.entry, inferred, deletes=deletes, depth=depth
            )
            stream.schema = message

    def _record(self, stream: _Stream, record: Record, version: Any, line: bytes) -> None:
        if not stream.choice.entry:
            return
        if not stream.layout:
            self._schema(stream, stream.choice.described or {"schema": {}})
        if version is not None and str(version) != stream.version:
            self._change_version(stream, str(version), announced=False)
        stream.waiting.append((record, self._line, line))

    def _activate(self, stream: _Stream, version: str) -> None:
        if version == stream.version:
            self._close_load(stream)
        elif stream.choice.entry:
            self._change_version(stream, version, announced=True)

    def _change_version(self, stream: _Stream, version: str, *, announced: bool) -> None:
        self._close_load(stream)
        stream.version = version
        self.bookmarks = self.bookmarks.but(versions=self.bookmarks.versions | {stream.choice.name: version})
        if self._start.starts_load(stream.choice, version, announced=announced):
            stream.load = uuid.uuid4().hex

    def _close_load(self, stream: _Stream) -> None:
        self._pack(stream)
        if stream.load and stream.layout:
            # In case there were no records, which says that the table is empty.
            nothing, _ = stream.layout.batch([], stream.load, self._duckdb)
            self._ready.append(Emission(nothing, events=[Event("table-finished", table=stream.choice.name)]))
        stream.load = None

    def _pack(self, stream: _Stream) -> None:
        if not (stream.waiting and stream.layout):
            return
        waiting, stream.waiting = stream.waiting, []
        records = [record for record, _, _ in waiting]
        batch, misfits = stream.layout.batch(records, stream.load, self._duckdb)
        if inferred := list(stream.layout.inferred.items()):
            self.bookmarks = self.bookmarks.but(
                inferred=self.bookmarks.inferred | {stream.choice.name: inferred}
            )
        unparsed = [self._unparsed(MISFIT, message, *waiting[row][1:]) for row, message in misfits]
        self._ready.append(Emission(batch, unparsed))

    def _unparsed(self, code: str, message: str, number: int, line: bytes) -> Unparsed:
        return Unparsed(code, message, f"{self._config.program}:{number}", self._redacted(line))

    def _violation(self, what: str) -> StageError:
        return StageError(f"{self._config.program} {what} (line {self._line})", reason="ProtocolError")
