"""Polls a web service. The cursor moves only when a poll is whole, unless its records come in order."""

import json
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from headrace.api.model import Json, seconds
from headrace.api.wording import did_you_mean
from headrace.plugin.context import Context
from headrace.plugin.origin import Cursor, Emission, Position, StoppedError
from headrace.stages.connectors.http import documents
from headrace.stages.connectors.http.client import Client
from headrace.stages.connectors.http.pages.cursor import Bookmark, PollError, Record
from headrace.stages.connectors.http.pages.marks import differences
from headrace.stages.connectors.http.pages.pager import CappedError, Pager, Resource
from headrace.stages.connectors.http.pages.paging import Page, first_page
from headrace.stages.connectors.http.pages.passes import Passes
from headrace.stages.connectors.http.poll.config import HttpPoll
from headrace.stages.formats.json import values as json_values
from headrace.stages.messages.background import Background
from headrace.stages.messages.origin import Message, MessageOrigin

_SPLIT = "cursor"
_CUT_OFF = (
    "more records share one cursor value than it sends for a poll, so the cursor cannot move on; "
    "set paging that reaches them all, or ask for more records in query"
)


class PollOrigin(MessageOrigin):
    def __init__(self, config: HttpPoll, context: Context) -> None:
        super().__init__(config, context)
        self._config = config
        self._client = Client(config, context, may_quote=not context.redacting)
        # Such an answer is one reading of something, and nothing is lost if it tells of an error.
        is_reading = config.follow and not (config.records_path or config.paging or config.cursor)
        self._pager = Pager(config, self._client, config.format, is_reading=is_reading)
        self._background = Background()
        self._stored: Json = None
        # Set if the pages of this poll ended at a cap, oldest first, so that the cursor leads to the rest.
        self._cap: CappedError | None = None

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._recall(start)
        self._stored, stopping = start.splits.get(_SPLIT), self._context.stopping
        with suppress(StoppedError):
            while True:
                if self._context.writer.owns(0):
                    yield from self._poll()
                    while self._cap:
                        yield from self._poll()
                if not self._config.follow or stopping.wait(seconds(self._config.poll_interval)):
                    return

    def cursors(self, splits: Mapping[str, Json]) -> Iterable[Cursor]:
        cursor, stored = self._config.cursor, splits.get(_SPLIT) or {}
        if cursor is None or stored.get("value") is None:
            return ()
        return [Cursor("(cursor)", str(stored["value"]), cursor.path)]

    def close(self) -> None:
        self._background.run(self._client.close())
        self._background.close()

    def _poll(self) -> Iterator[Emission]:
        cursor, id_path = self._config.cursor, self._config.paging.id_path if self._config.paging else "id"
        bookmark = Bookmark(self._stored, cursor, datetime.now(UTC), id_path) if cursor else None
        if bookmark and bookmark.starts_earlier:
            raise self._client.failure(
                "cursor.start is earlier than where the Job began, and older records would stay unread. "
                "Put it back, or to read from there, remove the Job's output and change its resetToken"
            )
        passes = Passes(self._config.paging, cursor, bookmark)
        try:
            if bookmark:
                yield from self._late_records(passes, bookmark)
            self._cap = None
            yield from self._pass(passes, bookmark)
            while passes.go_again():
                yield from self._pass(passes, bookmark)
        except PollError as error:
            raise self._client.failure(str(error), retryable=True) from None
        if bookmark:
            if self._cap and (bookmark.bound or bookmark.highest) == bookmark.since:
                raise self._cap
            self._require_way_on(bookmark)
            self._find_varying(passes, bookmark)
        self._stored = bookmark.dump() if bookmark else None
        yield Emission(position=self._position({_SPLIT: self._stored} if cursor else {}), lag_seconds=0)

    def _late_records(self, passes: Passes, bookmark: Bookmark) -> Iterator[Emission]:
        """Those that the service did not show yet when the cursor passed them."""
        if (earlier := bookmark.value_to_look_from()) is None:
            return
        now, source = int(time.time() * 1000), f"/{self._config.path.lstrip('/')} behind the cursor, record"
        order, count = _Order(bookmark), 0
        with suppress(CappedError):
            for page, _ in self._pages(earlier):
                records = [passes.described(each) for each in page.records]
                numbered = enumerate(records, count + 1)
                late = [
                    Message(x.body, f"{source} {at}", now) for at, x in numbered if bookmark.admit_late(x)
                ]
                yield from self._emissions(late)
                count += len(records)
                order.note(each.value for each in records)
                if order.rises and bookmark.has_newer(page.records[-1:]):
                    return

    def _find_varying(self, passes: Passes, bookmark: Bookmark) -> None:
        """A value varies if three answers in a row differ in it. Between two, it may really have changed."""
        if not (delivered := bookmark.to_compare()):
            return
        earlier, varying = _by_version(delivered), None
        for _ in range(2):
            records = self._first_records(bookmark.bound or bookmark.highest)
            later = _by_version([passes.described(each) for each in records])
            found = {
                place for key in earlier.keys() & later for place in differences(earlier[key], later[key])
            }
            earlier, varying = later, found if varying is None else found & varying
            if not varying:
                break
        bookmark.learn(varying or set())

    def _first_records(self, since: str | None) -> list[Json]:
        """Nothing, if the service refuses."""
        request = self._pager.request(self._resource(since), first_page(self._config.paging))
        call = self._client.call(replace(request, is_probe=True))
        answer = self._background.run(call, self._context.stopping)
        with suppress(ValueError):
            return self._pager.page(answer, None).records if answer.status < 300 else []
        return []

    def _require_way_on(self, bookmark: Bookmark) -> None:
        """An answer that is cut off inside one cursor value looks like that of an idle service."""
        if (later := bookmark.value_past_tie()) is None:
            return
        # What is newer may also have come just now, so the poll's own request is made once more.
        if bookmark.has_newer(self._first_records(later)) and not any(
            bookmark.has_newer(page.records) for page, _ in self._pages(bookmark.since)
        ):
            raise self._client.failure(_CUT_OFF)

    def _skipped_records(self, passes: Passes, bookmark: Bookmark, first: Page) -> Iterator[Emission]:
        """Those at the cursor that the last poll's answer had no room for, if this poll leaves them out."""
        if bookmark.behind is None or any(map(bookmark.is_at_cursor, first.records)):
            return
        (before, size), ties, is_whole = bookmark.behind, list[Json](), False
        for page, _ in self._pages(before):
            ties += filter(bookmark.is_at_cursor, page.records)
            is_whole = is_whole or bookmark.has_newer(page.records)
            if ties and bookmark.has_newer(page.records[-1:]):
                break
        if is_whole or len(ties) < size:
            bookmark.behind = None
        elif bookmark.has_newer(first.records):
            raise self._client.failure(_CUT_OFF)
        now, source = int(time.time() * 1000), f"/{self._config.path.lstrip('/')} at the cursor, record"
        records = enumerate(map(passes.described, ties), 1)
        new = [Message(x.body, f"{source} {at}", now) for at, x in records if bookmark.admit_skipped(x)]
        if new:
            yield from self._emissions(new)

    def _pass(self, passes: Passes, bookmark: Bookmark | None) -> Iterator[Emission]:
        cursor, path = self._config.cursor, self._config.path.lstrip("/")
        has_cursor, fields, size = False, set[str](), 0
        for number, (page, is_positional) in enumerate(self._pages_up_to_cap(bookmark), 1):
            if bookmark:
                bookmark.note_answer(size := size + len(page.records))
                if number == passes.number == 1:
                    yield from self._skipped_records(passes, bookmark, page)
            now, new = int(time.time() * 1000), passes.new_records(page, is_positional=is_positional)
            yield from self._emissions(
                [Message(body, f"/{path} page {number} record {place}", now) for place, body in new]
            )
            if passes.is_confirmed:
                return
            if cursor and bookmark and page.records:
                objects = [each for each in page.records if isinstance(each, dict)]
                has_cursor = has_cursor or any(documents.has_scalar(each, cursor.path) for each in objects)
                fields = fields if has_cursor else fields.union(*objects)
                if has_cursor and passes.may_resume_here:
                    yield Emission(position=self._position({_SPLIT: bookmark.dump()}))
        if cursor and fields and not has_cursor:
            hint = did_you_mean(cursor.path, fields)
            raise self._client.failure(
                f"no record has a text or a number at cursor.path '{cursor.path}'{hint}"
            )

    def _pages_up_to_cap(self, bookmark: Bookmark | None) -> Iterator[tuple[Page, bool]]:
        if bookmark is None or (cursor := self._config.cursor) is None:
            yield from self._pages(None)
            return
        order = _Order(bookmark)
        try:
            for page, is_positional in self._pages(bookmark.since):
                order.note(documents.find_or_none(each, cursor.path) for each in page.records)
                yield page, is_positional
        except CappedError as cap:
            if not order.rises:
                raise
            self._cap = cap

    def _pages(self, since: str | None) -> Iterator[tuple[Page, bool]]:
        pages = self._pager.pages(self._resource(since))

        async def following() -> tuple[Page, bool] | None:
            return await anext(pages, None)

        while page := self._background.run(following(), self._context.stopping):
            yield page

    def _resource(self, since: str | None) -> Resource:
        config, cursor = self._config, self._config.cursor
        body = None if config.body is None else json_values.loads(json.dumps(config.body))
        added = {cursor.parameter: cursor.sent(since)} if cursor and since is not None else {}
        return Resource(self._client.url(), body, added)


class _Order:
    """Whether cursor values come oldest first."""

    def __init__(self, bookmark: Bookmark) -> None:
        self._precedes = bookmark.precedes
        self._last: str | None = None
        self._has_risen = self._has_fallen = False

    @property
    def rises(self) -> bool:
        return self._has_risen and not self._has_fallen

    def note(self, values: Iterable[Json]) -> None:
        for value in (each for each in values if isinstance(each, str)):
            if self._last is not None and not self._has_fallen:
                self._has_risen = self._has_risen or self._precedes(self._last, value)
                self._has_fallen = self._precedes(value, self._last)
            self._last = value


def _by_version(records: list[Record]) -> dict[str, Json]:
    """Without those whose id does not tell them apart."""
    counts = Counter(each.version for each in records)
    return {
        x.version: json_values.loads(x.body.decode()) for x in records if x.version and counts[x.version] == 1
    }
