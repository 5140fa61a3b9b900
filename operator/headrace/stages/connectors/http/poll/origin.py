"""Polls a web service. The cursor moves only when a poll is whole, unless its records come in order."""

import json
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from headrace.api.model import Json, seconds
from headrace.api.wording import did_you_mean
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Position, StoppedError
from headrace.stages.connectors.http import documents
from headrace.stages.connectors.http.client import Answer, Client, Request
from headrace.stages.connectors.http.failures import Failures
from headrace.stages.connectors.http.poll.config import HttpPoll
from headrace.stages.connectors.http.poll.cursor import Bookmark, PollError, mark_of
from headrace.stages.connectors.http.poll.paging import (
    PAST_THE_END,
    Array,
    Page,
    PageRef,
    first_page,
    flag_of_more,
    identities,
    is_flagged_last,
    may_be_last,
    next_page,
    omits_empty_list,
    other_leads,
    repeats,
    sign_of_more,
)
from headrace.stages.connectors.http.poll.passes import Passes
from headrace.stages.formats.json import values as json_values
from headrace.stages.formats.kinds import Number
from headrace.stages.messages.background import Background
from headrace.stages.messages.config import size_in_bytes
from headrace.stages.messages.origin import Message, MessageOrigin

_SPLIT = "cursor"
_MOST_EMPTY_PAGES = 100
_CUT_OFF = (
    "more records share one cursor value than it sends for a poll, so the cursor cannot move on; "
    "set paging that reaches them all, or ask for more records in query"
)


class PollOrigin(MessageOrigin):
    def __init__(self, config: HttpPoll, context: Context) -> None:
        super().__init__(config, context)
        self._config = config
        self._client = Client(config, context)
        self._failures = Failures(config.fail_when)
        self._knows_first_page = False
        self._background = Background()
        self._stored: Json = None

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._recall(start)
        self._stored, stopping = start.splits.get(_SPLIT), self._context.stopping
        with suppress(StoppedError):
            while True:
                if self._context.writer.owns(0):
                    yield from self._poll()
                if not self._config.follow or stopping.wait(seconds(self._config.poll_interval)):
                    return

    def close(self) -> None:
        self._background.run(self._client.close())
        self._background.close()

    def _poll(self) -> Iterator[Emission]:
        cursor = self._config.cursor
        bookmark = Bookmark(self._stored, cursor, datetime.now(UTC)) if cursor else None
        if bookmark and bookmark.starts_earlier:
            raise self._client.failure(
                "cursor.start is earlier than where the Job began, and older records would stay unread. "
                "Put it back, or to read from there, remove the Job's output and change its resetToken"
            )
        passes = Passes(self._config, bookmark)
        try:
            yield from self._pass(passes, bookmark)
            while passes.go_again():
                yield from self._pass(passes, bookmark)
        except PollError as error:
            raise self._client.failure(str(error), retryable=True) from None
        if bookmark:
            self._require_way_on(bookmark)
        self._stored = bookmark.dump() if bookmark else None
        yield Emission(position=self._position({_SPLIT: self._stored} if cursor else {}), lag_seconds=0)

    def _require_way_on(self, bookmark: Bookmark) -> None:
        """An answer that is cut off inside one cursor value looks like that of an idle service."""
        if (later := bookmark.value_past_tie()) is None:
            return
        request = replace(self._request(first_page(self._config.paging), later, None), is_probe=True)
        answer = self._background.run(self._client.call(request), self._context.stopping)
        with suppress(ValueError):
            # What is newer may also have come just now, so the poll's own request is made once more.
            if (
                answer.status < 300
                and bookmark.has_newer(self._page(answer, None).records)
                and not any(bookmark.has_newer(page.records) for page, _ in self._pages(bookmark.since))
            ):
                raise self._client.failure(_CUT_OFF)

    def _skipped_records(self, bookmark: Bookmark, first: Page) -> Iterator[Emission]:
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
        bodies = enumerate(map(json_values.as_bytes, ties), 1)
        new = [
            Message(body, f"{source} {at}", now)
            for at, body in bodies
            if bookmark.admit_skipped(mark_of(body))
        ]
        if new:
            yield from self._emissions(new)

    def _pass(self, passes: Passes, bookmark: Bookmark | None) -> Iterator[Emission]:
        cursor, path = self._config.cursor, self._config.path.lstrip("/")
        has_cursor, fields, size = False, set[str](), 0
        for number, (page, is_positional) in enumerate(self._pages(bookmark.since if bookmark else None), 1):
            if bookmark:
                bookmark.note_answer(size := size + len(page.records))
                if number == passes.number == 1:
                    yield from self._skipped_records(bookmark, page)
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

    def _pages(self, since: str | None) -> Iterator[tuple[Page, bool]]:
        """Each page, and whether it or the next is asked for by its position."""
        paging, records_path = self._config.paging, self._config.records_path
        ref, answer, last, asked = first_page(paging), None, None, set[PageRef]()
        sizes: list[int] = []
        for number in count(1):
            asked.add(ref)
            answer = self._call(ref, since, answer)
            if answer.status >= 300:
                self._require_past_end(answer, last, sizes)
                return
            try:
                page = self._page(answer, last)
                following = next_page(paging, ref, page, records_path)
            except ValueError as error:
                raise self._client.failure(f"page {number} is {error}", retryable=True) from None
            if last and repeats(paging, page, last):
                # An export's last page leads to where the next export starts.
                if is_flagged_last(last, records_path):
                    return
                raise self._client.failure(f"page {number} repeats the one before; check paging")
            # A scroll hands back its token with each page, and moves on whether or not the answer arrives.
            is_scroll = following == ref
            if is_scroll and answer.is_retry and (page.records or number > 2):
                cause = f"page {number} had to be asked for again, and its token may have moved on meanwhile"
                raise self._client.failure(cause, retryable=True)
            self._require_none_missed(page, answer, since, sizes, is_last=following is None)
            yield page, (following or ref).is_positional(paging)
            # A feed says that it is caught up by handing back the token that it was given.
            if following is None or (following in asked and not page.records):
                return
            if following in asked and not is_scroll:
                raise self._client.failure(f"page {number} leads back to an earlier one; check paging")
            ref, last = following, page
            sizes.append(len(page.records))

    def _require_none_missed(
        self, page: Page, answer: Answer, since: str | None, sizes: list[int], *, is_last: bool
    ) -> None:
        """`sizes` are those of the pages before."""
        if not sizes:
            self._require_start(page, since)
            if is_last:
                self._require_end(page, since, answer)
        if is_last:
            self._require_last(page, len(sizes) + 1)
        elif not page.records and self._config.paging and self._config.paging.type == "Page":
            self._require_progress(sizes)

    def _require_last(self, page: Page, number: int) -> None:
        paging = self._config.paging
        if paging is None or paging.type == "FirstPage" or paging.more_path:
            return
        if flag := flag_of_more(page, self._config.records_path):
            raise self._client.failure(
                f"page {number} says at '{flag}' that there is more, but paging finds no next page; "
                "check paging, or if another field tells of the last page, name it in paging.morePath",
                retryable=True,
            )

    def _require_progress(self, sizes: list[int]) -> None:
        if len(sizes) >= _MOST_EMPTY_PAGES and not any(sizes[-_MOST_EMPTY_PAGES:]):
            raise self._client.failure(
                f"over {_MOST_EMPTY_PAGES} pages in a row are empty, and say that there is more; "
                "name the field that tells of the last page in paging.morePath",
                retryable=True,
            )

    def _require_past_end(self, refusal: Answer, last: Page | None, sizes: list[int]) -> None:
        paging = self._config.paging
        if not (last and paging and paging.type in ("Page", "Offset") and refusal.status in PAST_THE_END):
            raise self._client.refusal(refusal)
        if not may_be_last(last, self._config.records_path, sizes):
            raise self._client.failure(
                f"for page {len(sizes) + 1} {refusal}, and the page before does not show that it is "
                "the last; if a field is false on the last page, name it in paging.morePath",
                retryable=True,
            )

    def _require_start(self, page: Page, since: str | None) -> None:
        """A service that counts from 1 refuses page 0, or answers it with page 1."""
        paging = self._config.paging
        if self._knows_first_page or not (paging and paging.type == "Page" and paging.start is None):
            return
        request = replace(self._request(PageRef(value=Number(0)), since, None), is_probe=True)
        answer = self._background.run(self._client.call(request), self._context.stopping)
        with suppress(ValueError):
            records = self._page(answer, None).records if answer.status < 300 else []
            known = [documents.find_or_none(each, paging.id_path) or each for each in page.records]
            if records and all(
                (documents.find_or_none(r, paging.id_path) or r) not in known for r in records
            ):
                raise self._client.failure(
                    "page 0 has other records than page 1; set paging.start to the number of the first page",
                    retryable=True,
                )
        self._knows_first_page = bool(page.records)

    def _require_end(self, page: Page, since: str | None, answer: Answer) -> None:
        if self._config.paging is None and (sign := sign_of_more(page, self._config.records_path)):
            raise self._client.failure(
                f"{sign} says that there are more pages; set paging, whose type FirstPage leaves them unread"
            )
        for option, ref in other_leads(self._config.paging, page):
            if ref.url and not self._client.may_follow(answer, ref.url):
                continue
            other = self._call(ref, since, answer)
            with suppress(ValueError):
                records = self._page(other, page).records if other.status < 300 else []
                known = identities(self._config.paging, page.records)
                if records and identities(self._config.paging, records)[-1] not in known:
                    raise self._client.failure(
                        f"paging finds no page after the first, but there is one; set {option}",
                        retryable=True,
                    )

    def _call(self, ref: PageRef, since: str | None, last: Answer | None) -> Answer:
        request = self._request(ref, since, last)
        return self._background.run(self._client.call(request), self._context.stopping)

    def _page(self, answer: Answer, last: Page | None) -> Page:
        config = self._config
        if config.format != "json":
            lines = documents.split_text(answer.body, config.format, answer.charset)
            # A raw body is one record, however many a header counts in it.
            return Page(None, lines, answer.next_link, {} if config.format == "raw" else answer.headers)
        document = documents.load(answer.body, answer.charset)
        if config.records_path and answer.status != 204 and not (answer.body.strip() or config.fail_when):
            raise ValueError("empty; if that means no records, set failWhen: 'false'")
        if answer.status == 202 and not document:
            raise ValueError("not ready: it answered 202 Accepted")
        # Such an answer is one reading of something, and nothing is lost if it tells of an error.
        is_reading = config.follow and not (config.records_path or config.paging or config.cursor)
        why = self._failures.in_page(document, config.records_path, last and last.document)
        if why and (config.fail_when or not is_reading):
            remarks = self._client.quoted(documents.without_records(document, config.records_path))
            raise ValueError(f"a failure: {why}" + f" (it says {remarks})" * bool(remarks))
        try:
            records = documents.records_in(document, config.records_path)
        except ValueError:
            if not omits_empty_list(document, config.paging, last):
                raise
            records = []
        return Page(document, records, answer.next_link, answer.headers)

    def _request(self, ref: PageRef, since: str | None, last: Answer | None) -> Request:
        config, url = self._config, self._client.url()
        pairs = ((config.cursor, since), (config.paging, ref.value))
        added = {
            each.parameter: value for each, value in pairs if each and each.parameter and value is not None
        }
        body = None
        if config.body is not None:
            document = json_values.loads(json.dumps(config.body))
            for name, value in added.items():
                _put(document, name, json_values.loads(value) if type(value) is Array else value)
            body = json_values.as_bytes(document)
        else:
            url = url.update_query({name: str(value) for name, value in added.items()})
        if ref.url and last:
            url = self._client.follow(last, ref.url, "the next page")
        return Request(config.method, url, body, limit=size_in_bytes(config.max_response_size))


def _put(body: dict[str, Json], name: str, value: Json) -> None:
    """A dot leads into an object of the body, or into GraphQL's variables. Any other is part of a name."""
    head, dot, rest = name.partition(".")
    if dot and name not in body and (isinstance(body.get(head), dict) or head == "variables"):
        body[head] = body.get(head) or {}
        _put(body[head], rest, value)
    else:
        body[name] = value
