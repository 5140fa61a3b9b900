"""Runs a tap: first its discovery, then its sync."""

import json
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing

from headrace.api.model import Json, seconds
from headrace.plugin.context import Context
from headrace.plugin.origin import Cursor, Emission, Origin, Position, StoppedError
from headrace.stages.connectors.singer import catalog
from headrace.stages.connectors.singer.catalog import Choice
from headrace.stages.connectors.singer.config import SingerRead
from headrace.stages.connectors.singer.process import ChildProcess
from headrace.stages.connectors.singer.sync import SPLIT, Bookmarks, Sync

_LINGER_SECONDS = 0.5
_LONGEST_LINE = 256 << 20


class TapOrigin(Origin):
    def __init__(self, config: SingerRead, context: Context) -> None:
        self._config = config
        self._context = context

    def read(self, start: Position) -> Generator[Emission, None, None]:
        if not self._context.writer.owns(SPLIT):
            self._context.catalog.announce(self._context.stage, [])
            self._context.stopping.wait(None if self._config.follow else 0)
            return
        stored = start.splits.get(SPLIT)
        marks = Bookmarks.model_validate(stored) if stored else Bookmarks.initial(self._config.initial_state)
        bookmarked, catalog, stage = marks.streams(), self._context.catalog, self._context.stage
        marks = marks.after_resets(self._context.reset_tables)
        try:
            marks = yield from self._sync(marks)
            # A tap without a catalog may have said nothing of a stream that is to be synced anew.
            silent = bookmarked & self._context.reset_tables.keys()
            catalog.announce(stage, silent.union(catalog.tables_of(stage) or ()))
            while self._config.follow:
                yield Emission(lag_seconds=0)
                if self._context.stopping.wait(seconds(self._config.poll_interval)):
                    return
                marks = yield from self._sync(marks)
        except StoppedError:
            return

    def cursors(self, splits: Mapping[str, Json]) -> Iterable[Cursor]:
        return Bookmarks.model_validate(splits.get(SPLIT) or {}).cursors()

    def _sync(self, start: Bookmarks) -> Generator[Emission, None, Bookmarks]:
        choices, files = self._choose()
        if start.state:
            files["state"] = start.state
        with closing(ChildProcess(self._config, self._context, files)) as tap:
            sync = Sync(self._config, self._context, choices, start, tap.redacted)
            due = None
            for line in self._lines(tap):
                if line is not None:
                    sync.take(line)
                    due = due or time.monotonic() + _LINGER_SECONDS
                if sync.is_full or (due and time.monotonic() >= due):
                    yield from sync.emissions()
                    due = None
        sync.end()
        yield from sync.emissions()
        return sync.bookmarks

    def _choose(self) -> tuple[list[Choice], dict[str, str]]:
        """The streams, and the file that tells the tap of them."""
        if self._config.catalog == "None":
            named = (stream.name for stream in self._config.streams if not stream.is_pattern)
            return [Choice.unlisted(name, self._config) for name in named], {}
        with closing(ChildProcess(self._config, self._context, {}, "--discover")) as tap:
            found = _as_catalog(b"".join(self._output(tap)))
            if found is None:
                what = "printed no catalog for --discover (if it has none, set catalog: None)"
                raise tap.failure(what, "ProtocolError")
        choices = catalog.select(found["streams"], self._config)
        return choices, {self._config.catalog.lower(): json.dumps(found)}

    def _lines(self, tap: ChildProcess) -> Iterator[bytes | None]:
        """None stands for a quiet moment. The half line of a tap that crashed is not among them."""
        partial = bytearray()
        for chunk in self._output(tap):
            whole, newline, rest = chunk.rpartition(b"\n")
            if newline:
                yield from (bytes(partial) + whole).split(b"\n")
                partial.clear()
            partial += rest
            if len(partial) > _LONGEST_LINE:
                raise tap.failure(f"printed a line of over {_LONGEST_LINE >> 20} MiB", "ProtocolError")
            yield None
        yield bytes(partial)

    def _output(self, tap: ChildProcess) -> Iterator[bytes]:
        for chunk in tap.output():
            if not chunk and self._context.stopping.is_set():
                raise StoppedError
            yield chunk
        tap.require_success()


def _as_catalog(text: bytes) -> dict[str, Json] | None:
    try:
        found = json.loads(text)
        is_sound = all(each.get("tap_stream_id") or each["stream"] for each in found["streams"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return dict(found) if is_sound else None
