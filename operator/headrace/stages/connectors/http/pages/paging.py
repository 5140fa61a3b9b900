"""What to ask for after a page. Nothing here sends a request."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.api.wording import SLIP, did_you_mean
from headrace.stages.connectors.http.documents import find_or_none
from headrace.stages.connectors.http.pages.config import Paging
from headrace.stages.formats.json.values import json_text
from headrace.stages.formats.kinds import Number

_POSITION = re.compile(
    r"(page|offset|skip|start|from)\w*(%5D|\])?=[0-9]{1,9}(&|$)|/page/[0-9]", re.IGNORECASE
)
_LEADS_ON = re.compile(r"next|cursor|token|after|scroll|continu|marker|offset", re.IGNORECASE)
_LEADS_BACK = re.compile(r"prev|before|self|start|sync|delta", re.IGNORECASE)
_MOST_LEADS = 3
_HAS_MORE = re.compile(r"has_?(more|next(_?page)?)|more(_?(records|results))?|is_?truncated", re.IGNORECASE)
_IS_LAST = re.compile(r"(is_?)?(last(_?page)?|done|end_?of_?[a-z]+)", re.IGNORECASE)
# Of a flag that paging.morePath names.
_MEANS_LAST = re.compile(
    r"(is_?|has_?|at_?)?(reached_?)?(last|done|end|eof|final|finished|complete|exhausted|no_?more)\w*",
    re.IGNORECASE,
)
_OF_ANY_PAGE = re.compile(
    r"kind|etag|\w*token|self_?link|\w*per_?page|page_?size|start_?index", re.IGNORECASE
)
_NEXT_PAGE = re.compile(
    r"next_?(page|records)?_?(link|ur[il]|token|cursor|offset|marker)?|(next_?)?continuation(_?token)?",
    re.IGNORECASE,
)
_INSIDE_NEXT = re.compile(r"(^|\.)(next(_?page)?\.(after|href|link|ur[il]|offset)$|LastEvaluatedKey\.)")
TOTAL = re.compile(r"total(_?(count|results|records|elements|entries|items|size))?", re.IGNORECASE)
_TOTAL_PAGES = re.compile(r"total_?pages|page_?count|last_?page", re.IGNORECASE)
_VENDOR = re.compile(r"^x-((wp|ms|pagination)-)?", re.IGNORECASE)
# What services answer to a page beyond the last.
PAST_THE_END = (400, 404, 416, 422)


class Array(str):
    """A token that is a JSON array, such as Elasticsearch's `sort`, as its text."""

    __slots__ = ()


@dataclass(frozen=True)
class Page:
    document: Any
    records: list[Any]
    next_link: str | None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PageRef:
    """A page is asked for by a URL that the last one gave, or by the value of the paging parameter."""

    url: str | None = None
    value: str | None = None

    def is_positional(self, paging: Paging | None) -> bool:
        """Whether it counts records or pages, so that it leads elsewhere once a record has gone."""
        if paging is None or paging.type == "LastRecord":
            return False
        return bool(_POSITION.search(self.url or "")) or (self.value or "").isdecimal()


def first_page(paging: Paging | None) -> PageRef:
    if paging is None or paging.type not in ("Page", "Offset"):
        return PageRef()
    return PageRef(value=Number(int(paging.type == "Page") if paging.start is None else paging.start))


def next_page(paging: Paging | None, ref: PageRef, page: Page, records_path: str | None) -> PageRef | None:
    """A page that is merely short ends nothing, as servers cap sizes without saying so."""
    if paging is None or paging.type == "FirstPage":
        return None
    has_more = _stated_more(paging, page)
    if has_more is False:
        return None
    if paging.type == "Page" and not page.records:
        # A service that filters after it has cut the pages may leave one empty.
        number = int(ref.value or 0)
        if has_more or (
            has_more is None and _has_pages_after(page, records_path, number + (paging.start == 0))
        ):
            return PageRef(value=Number(number + 1))
    if (following := _page_after(paging, ref, page)) is None and has_more is True:
        lack = "no Link header" if paging.type == "Link" else "no records"
        lack = f"nothing at paging.path '{paging.path}'" if paging.type in ("NextUrl", "Token") else lack
        flag = "paging.morePath" if paging.more_path else f"'{paging.flag_path()}'"
        raise ValueError(f"JSON that says at {flag} that there is more, but has {lack}")
    return following


def _stated_more(paging: Paging, page: Page) -> bool | None:
    path = paging.flag_path()
    flag = find_or_none(page.document, path) if path else None
    if not isinstance(flag, bool):
        return None
    return flag != bool(_MEANS_LAST.fullmatch((path or "").rpartition(".")[2]))


def _has_pages_after(page: Page, records_path: str | None, pages: int) -> bool:
    totals = (each[1:] for each in remarks(page, records_path) if _TOTAL_PAGES.fullmatch(each[1]))
    return bool(flag_of_more(page, records_path)) or any(_counts_more(*each, pages, 0) for each in totals)


def flag_of_more(page: Page, records_path: str | None) -> str | None:
    """The path of a flag, such as has_more, by which a page says that it is not the last."""
    flags = (each for each in remarks(page, records_path) if isinstance(each[2], bool))
    return next((each[0] for each in flags if _leads_on(*each)), None)


def is_flagged_last(page: Page, records_path: str | None) -> bool:
    flags = (each for each in remarks(page, records_path) if isinstance(each[2], bool))
    is_last = any(_leads_on(path, name, not value) for path, name, value in flags)
    return is_last and not flag_of_more(page, records_path)


def omits_empty_list(document: Any, paging: Paging | None, last: Page | None) -> bool:
    """Whether an answer holds only what an empty page would. Google's services then leave the list out."""
    before = dict(_scalars(last.document)) if last else {}
    known = (paging.path, paging.flag_path()) if paging else ()
    return (
        isinstance(document, dict)
        and not _has_list(document)
        and all(
            value in (None, "0", before.get(path))
            or path in known
            or _OF_ANY_PAGE.fullmatch(path.rpartition(".")[2])
            for path, value in _scalars(document)
        )
    )


def _has_list(value: Any) -> bool:
    return any(map(_has_list, value.values())) if isinstance(value, dict) else isinstance(value, list)


def sign_of_more(page: Page, records_path: str | None) -> str | None:
    """What says that a page is not the last. Without `records_path`, the answer's fields are a record's."""
    if page.next_link:
        return "its Link header"
    for path, name, value in remarks(page, records_path):
        if _leads_on(path, name, value) or _counts_more(name, value, 1, len(page.records)):
            return f"its '{path}'"
    return None


def may_be_last(page: Page, records_path: str | None, sizes: list[int]) -> bool:
    """Whether a refusal of the next page means the end. `sizes` are those of the pages so far."""
    signs = [len(page.records) < max(sizes)]
    for path, name, value in remarks(page, records_path):
        has_more = _counts_more(name, value, len(sizes), sum(sizes))
        if has_more or _leads_on(path, name, value):
            return False
        ends_here = value in (None, "", False) and (_NEXT_PAGE.fullmatch(name) or _HAS_MORE.fullmatch(name))
        signs.append(bool(has_more is False or ends_here or (value is True and _IS_LAST.fullmatch(name))))
    return any(signs) and not page.next_link


def remarks(page: Page, records_path: str | None) -> Iterator[tuple[str, str, Any]]:
    """The path, the name and the value of each header, and of each field beside the records."""
    for path, value in _scalars(page.document) if records_path else ():
        yield path, path.rpartition(".")[2], value
    for header, text in page.headers.items():
        if header.lower() == "content-range":
            # A range of bytes counts no records.
            yield header, "total", None if text.startswith("bytes") else text.rpartition("/")[2]
        elif _VENDOR.match(header):
            yield header, _VENDOR.sub("", header).replace("-", "_"), text


def _leads_on(path: str, name: str, value: Any) -> bool:
    if isinstance(value, bool):
        return bool((_HAS_MORE if value else _IS_LAST).fullmatch(name))
    if not isinstance(value, str) or value in ("", "0", "-1"):
        return False
    is_token = name == "offset" and not value.isdecimal()
    return bool(is_token or _NEXT_PAGE.fullmatch(name) or _INSIDE_NEXT.search(path))


def _counts_more(name: str, value: Any, pages: int, records: int) -> bool | None:
    """None if it is no total."""
    if not (isinstance(value, str) and value.isdecimal()):
        return None
    if _TOTAL_PAGES.fullmatch(name):
        return int(value) > pages
    return int(value) > records if TOTAL.fullmatch(name) else None


def _page_after(paging: Paging, ref: PageRef, page: Page) -> PageRef | None:
    if paging.type == "Link":
        return PageRef(url=page.next_link) if page.next_link else None
    if paging.type in ("NextUrl", "Token"):
        found = _text(find_or_none(page.document, paging.path or ""))
        if found is None:
            return None
        return PageRef(url=found) if paging.type == "NextUrl" else PageRef(value=found)
    if not page.records:
        return None
    if paging.type == "LastRecord":
        if (last := _text(find_or_none(page.records[-1], paging.path or ""))) is None:
            raise ValueError(f"a page whose last record lacks '{paging.path}'")
        return PageRef(value=last)
    return PageRef(value=Number(int(ref.value or 0) + (1 if paging.type == "Page" else len(page.records))))


def identities(paging: Paging | None, records: list[Any]) -> list[Any]:
    """Their ids if each has its own, since a signed link or an age makes one record look like another."""
    ids = [find_or_none(each, paging.id_path) for each in records] if paging else []
    is_keyed = all(isinstance(each, str) for each in ids) and 1 < len(set(ids)) == len(records)
    return ids if is_keyed else records


def repeats(paging: Paging | None, page: Page, last: Page) -> bool:
    return bool(page.records) and identities(paging, page.records) == identities(paging, last.records)


def other_leads(paging: Paging | None, page: Page) -> list[tuple[str, PageRef]]:
    """What may lead on from a page that lacks paging.path, each with the option that would follow it.

    Many services leave the token out of the last page, so only trying these tells that from a misspelling.
    """
    if paging is None or paging.type not in ("Link", "NextUrl", "Token"):
        return []
    values = dict(_scalars(page.document))
    if paging.path in values or _stated_more(paging, page) is False:
        return []
    leads = [("paging.type: Link", PageRef(url=page.next_link))] if page.next_link else []
    for path in sorted(values, key=lambda each: "next" not in each.lower()):
        value, name = values[path], path.rpartition(".")[2]
        is_likely = _LEADS_ON.search(path) or did_you_mean(paging.path or "", [path], likeness=SLIP)
        if not (isinstance(value, str) and value and is_likely) or _LEADS_BACK.search(name):
            continue
        if value.startswith(("http://", "https://", "/", "?")):
            leads.append((f"paging: {{type: NextUrl, path: {path}}}", PageRef(url=value)))
        elif paging.parameter:
            leads.append((f"paging.path: {path}", PageRef(value=value)))
    return leads[:_MOST_LEADS]


def _scalars(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _scalars(each, f"{path}.{name}" if path else name)
    elif not isinstance(value, list):
        yield path, value


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return Array(json_text(value)) if value else None
    if isinstance(value, dict) or value is True:
        raise ValueError("JSON in which paging.path leads to neither text nor a number")
    return value or None
