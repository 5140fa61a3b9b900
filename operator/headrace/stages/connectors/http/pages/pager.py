"""Walks through the pages of one resource, and stops wherever records would otherwise be missed."""

import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from itertools import count

from yarl import URL

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.stages.connectors.http import documents, graphql
from headrace.stages.connectors.http.client import Client
from headrace.stages.connectors.http.failures import Failures
from headrace.stages.connectors.http.pages.config import ReadsPages
from headrace.stages.connectors.http.pages.paging import (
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
from headrace.stages.connectors.http.pages.parameters import with_parameter
from headrace.stages.connectors.http.pages.totals import Totals
from headrace.stages.connectors.http.transport import Answer, Request, RequestError
from headrace.stages.formats.json import values as json_values
from headrace.stages.formats.kinds import Number
from headrace.stages.messages.config import size_in_bytes

_MOST_EMPTY_PAGES = 100
_PASSING = re.compile(
    r"time.?(d.)?out|unavailable|try.again|internal|temporar|rate.?limit|throttl|too.many|overload|busy"
    r'|maintenance|went.wrong|server.error|"(status|code)": ?"?(429|5\d\d)\b',
    re.IGNORECASE,
)


class CappedError(StageError):
    """Raised after the last page that the service gives, if it has more records than that."""


class LaterPageError(RequestError):
    """A refusal of a page other than the first, so the resource is not simply missing."""


@dataclass(frozen=True, repr=False)
class Resource:
    """What is asked for, on whichever page."""

    url: URL
    # As `json_values.loads` gives it.
    body: dict[str, Json] | None = None
    # Parameters that go where the paging's does.
    added: Mapping[str, str] = field(default_factory=dict)


class Pager:
    def __init__(
        self, config: ReadsPages, client: Client, format_: str = "json", *, is_reading: bool = False
    ) -> None:
        """With `is_reading`, an answer that tells of an error is a record like any other."""
        self._config = config
        self._client = client
        self._format = format_
        self._is_reading = is_reading
        self._graphql = graphql.query_in(config.body)
        self._failures = Failures(config.fail_when)
        self._knows_first_page = False

    async def pages(
        self, resource: Resource, *, is_last_try: bool = False
    ) -> AsyncGenerator[tuple[Page, bool], None]:
        """Each page, and whether it or the next is asked for by its position."""
        paging, totals = self._config.paging, Totals(self._config.records_path)
        async with aclosing(self._walk(resource, is_last_try=is_last_try)) as pages:
            async for page, is_positional in pages:
                self._require_whole_lists(page)
                totals.note(page)
                yield page, is_positional
        if paging and paging.type != "FirstPage" and paging.check_total and (shortfall := totals.shortfall()):
            failure = self._client.failure(
                f"{shortfall}. Ask for fewer records, or with a cursor for the oldest first. "
                "If that total is not exact, set paging.checkTotal: false"
            )
            raise CappedError(str(failure), reason=failure.reason, retryable=True)

    def _require_whole_lists(self, page: Page) -> None:
        if not self._graphql or self._config.allow_cut_lists:
            return
        flag = self._config.paging and self._config.paging.flag_path()
        paged = documents.find_or_none(page.document, flag.rpartition(".")[0]) if flag else None
        if (path := next(graphql.cut_lists(page.records, paged), None)) is not None:
            raise self._client.failure(
                f"a record's list at '{path or 'nodes'}' has a next page, which would stay unread. Ask for "
                "more of it, or read it with http.fetch. To take it as it is, set allowCutLists: true"
            )

    async def _walk(
        self, resource: Resource, *, is_last_try: bool
    ) -> AsyncGenerator[tuple[Page, bool], None]:
        paging, records_path = self._config.paging, self._config.records_path
        ref, answer, last, asked = first_page(paging), None, None, set[PageRef]()
        sizes: list[int] = []
        for number in count(1):
            asked.add(ref)
            request = self.request(resource, ref, answer)
            answer = await self._client.call(replace(request, is_last_try=True) if is_last_try else request)
            if answer.status >= 300:
                self._require_past_end(answer, last, sizes)
                return
            try:
                page = self.page(answer, last)
                following = next_page(paging, ref, page, records_path)
            except ValueError as error:
                cause = f"page {number} is {error}"
                failure = self._client.failure(cause, retryable=True)
                raise RequestError(failure, cause, may_pass=_may_pass(answer)) from None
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
            await self._require_none_missed(page, answer, resource, sizes, is_last=following is None)
            yield page, (following or ref).is_positional(paging)
            # A feed says that it is caught up by handing back the token that it was given.
            if following is None or (following in asked and not page.records):
                return
            if following in asked and not is_scroll:
                raise self._client.failure(f"page {number} leads back to an earlier one; check paging")
            ref, last = following, page
            sizes.append(len(page.records))

    async def _require_none_missed(
        self, page: Page, answer: Answer, resource: Resource, sizes: list[int], *, is_last: bool
    ) -> None:
        """`sizes` are those of the pages before."""
        if not sizes:
            await self._require_start(page, resource)
            if is_last:
                await self._require_end(page, resource, answer)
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
            failure = self._client.refusal(refusal)
            if last:
                raise LaterPageError(failure, f"for page {len(sizes) + 1} {refusal}", refusal.status)
            raise RequestError(failure, str(refusal), refusal.status)
        if not may_be_last(last, self._config.records_path, sizes):
            raise self._client.failure(
                f"for page {len(sizes) + 1} {refusal}, and the page before does not show that it is "
                "the last; if a field is false on the last page, name it in paging.morePath",
                retryable=True,
            )

    async def _require_start(self, page: Page, resource: Resource) -> None:
        """A service that counts from 1 refuses page 0, or answers it with page 1."""
        paging = self._config.paging
        if self._knows_first_page or not (paging and paging.type == "Page" and paging.start is None):
            return
        request = replace(self.request(resource, PageRef(value=Number(0))), is_probe=True)
        answer = await self._client.call(request)
        with suppress(ValueError):
            records = self.page(answer, None).records if answer.status < 300 else []
            known = [documents.find_or_none(each, paging.id_path) or each for each in page.records]
            if records and all(
                (documents.find_or_none(r, paging.id_path) or r) not in known for r in records
            ):
                raise self._client.failure(
                    "page 0 has other records than page 1; set paging.start to the number of the first page",
                    retryable=True,
                )
        self._knows_first_page = bool(page.records)

    async def _require_end(self, page: Page, resource: Resource, answer: Answer) -> None:
        if self._config.paging is None and (sign := sign_of_more(page, self._config.records_path)):
            raise self._client.failure(
                f"{sign} says that there are more pages; set paging, whose type FirstPage leaves them unread"
            )
        for option, ref in other_leads(self._config.paging, page):
            if ref.url and not self._client.may_follow(answer, ref.url):
                continue
            other = await self._client.call(self.request(resource, ref, answer))
            with suppress(ValueError):
                records = self.page(other, page).records if other.status < 300 else []
                known = identities(self._config.paging, page.records)
                if records and identities(self._config.paging, records)[-1] not in known:
                    raise self._client.failure(
                        f"paging finds no page after the first, but there is one; set {option}",
                        retryable=True,
                    )

    def page(self, answer: Answer, last: Page | None) -> Page:
        config = self._config
        if self._format != "json":
            lines = documents.split_text(answer.body, self._format, answer.charset)
            # A raw body is one record, however many a header counts in it.
            return Page(None, lines, answer.next_link, {} if self._format == "raw" else answer.headers)
        document = documents.load(answer.body, answer.charset)
        if config.records_path and answer.status != 204 and not (answer.body.strip() or config.fail_when):
            raise ValueError("empty; if that means no records, set failWhen: 'false'")
        if answer.status == 202 and not document:
            raise ValueError("not ready: it answered 202 Accepted")
        why = self._failures.in_page(document, config.records_path, last and last.document)
        if why and (config.fail_when or self._graphql or not self._is_reading):
            remarks = self._client.quoted(documents.without_records(document, config.records_path))
            raise ValueError(f"a failure: {why}" + f" (it says {remarks})" * bool(remarks))
        if self._graphql and config.records_path and not config.fail_when:
            _require_data(document, config.records_path)
        try:
            records = documents.records_in(document, config.records_path)
        except ValueError:
            if not omits_empty_list(document, config.paging, last):
                raise
            records = []
        return Page(document, records, answer.next_link, answer.headers)

    def request(self, resource: Resource, ref: PageRef, last: Answer | None = None) -> Request:
        config, url, body, added = self._config, resource.url, resource.body, dict(resource.added)
        if config.paging and config.paging.parameter and ref.value is not None:
            added[config.paging.parameter] = ref.value
        if body is None:
            url = url.update_query({name: str(value) for name, value in added.items()}) if added else url
        else:
            for name, value in added.items():
                exact = json_values.loads(value) if type(value) is Array else value
                body = with_parameter(body, name, exact)
        if ref.url and last:
            url = self._client.follow(last, ref.url, "the next page")
        content = None if body is None else json_values.as_bytes(body)
        limit = size_in_bytes(config.max_response_size)
        return Request(config.method, url, content, limit=limit, is_graphql=bool(self._graphql))


def _may_pass(answer: Answer) -> bool:
    """Whether an answer of 200 that is no page tells of trouble in the service, and not with the resource."""
    try:
        document = documents.load(answer.body, answer.charset)
    except ValueError:
        return True
    if answer.status == 202 or not isinstance(document, dict):
        return True
    said = {name: each for name, each in document.items() if name != "data"}
    return bool(_PASSING.search(json_values.json_text(said)))


def _require_data(document: Json, records_path: str) -> None:
    """GraphQL gives null for what is missing or may not be seen, and an empty list for what is empty."""
    holder = records_path.rpartition(".")[0] or records_path
    if documents.find_or_none(document, holder) is None:
        raise ValueError(f"a GraphQL answer without '{holder}'; if that means no records, set failWhen")
