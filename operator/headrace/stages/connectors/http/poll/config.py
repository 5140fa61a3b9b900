"""The options of `http.poll`."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from headrace.api.job import Guarantee
from headrace.api.model import Json, TimeLimit
from headrace.plugin.config import Connections, Expression, Options
from headrace.stages.connectors.http.config import CallsHttp
from headrace.stages.messages.config import ReadsMessages, Size

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.origin import Origin

JsonPath = Annotated[str, Field(min_length=1)]
Parameter = Annotated[str, Field(min_length=1)]

_PAGE_SIZE = re.compile(r"\$?(limit|top|count|size|per_?page|page[_[]?size]?|max_?results)", re.IGNORECASE)

# For each type of paging, the options that it needs.
_NEEDS = {
    "FirstPage": set(),
    "Link": set(),
    "NextUrl": {"path"},
    "Token": {"path", "parameter"},
    "LastRecord": {"path", "parameter"},
    "Page": {"parameter"},
    "Offset": {"parameter"},
}


class Paging(Options):
    type: Literal["Link", "NextUrl", "Token", "LastRecord", "Page", "Offset", "FirstPage"] = Field(
        description="How the next page is asked for. FirstPage asks for none."
    )
    parameter: Parameter | None = Field(default=None, description="What carries the token or the number.")
    path: JsonPath | None = Field(
        default=None, description="Where the next URL or token is, in the answer or in its last record."
    )
    start: int | None = Field(
        default=None, ge=0, description="The first number: by default 1, and 0 for Offset."
    )
    more_path: JsonPath | None = Field(
        default=None, description="A flag that tells of the last page, such as has_more or isLast."
    )
    id_path: JsonPath = Field(
        default="id", description="What identifies a record, to know it when pages are read again."
    )
    stable: bool = Field(
        default=False, description="Whether a poll's pages are one snapshot, and need not be read again."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = {name for name in ("path", "parameter") if getattr(self, name)}
        if missing := _NEEDS[self.type] - given:
            raise ValueError(f"paging by {self.type} needs {' and '.join(sorted(missing))}")
        if surplus := given - _NEEDS[self.type]:
            raise ValueError(f"paging by {self.type} takes no {' or '.join(sorted(surplus))}")
        return self


class Cursor(Options):
    path: JsonPath = Field(description="A value in each record that rises, such as updated_at.")
    parameter: Parameter = Field(description="What carries the highest value so far, such as since.")
    start: str | int | None = Field(default=None, description="What the first poll sends.")
    format: str | None = Field(
        default=None, pattern="%", description="For times that are not ISO 8601, such as %d/%m/%Y %H:%M."
    )
    ordered: bool = Field(
        default=False, description="Whether records come in that order, so that a poll can resume midway."
    )


class HttpPoll(ReadsMessages, CallsHttp):
    """Fetches records from a web service, page by page."""

    attributes = {"timestamp": "TIMESTAMPTZ"}

    method: Literal["GET", "POST"] = Field(default="GET", description="The method.")
    body: dict[str, Json] | None = Field(
        default=None,
        description="POST: a JSON object. Paging and the cursor then go in it, not in the query.",
    )
    records_path: JsonPath | None = Field(
        default=None, description="json: where the array of records is, such as data.items."
    )
    fail_when: Expression | None = Field(
        default=None,
        description="json: a SQL condition on an answer's fields that makes it a failure, such as "
        "meta.state <> 'done'. By default, the usual ways to report one are known.",
    )
    paging: Paging | None = Field(default=None, description="By default there must be only one page.")
    cursor: Cursor | None = Field(default=None, description="Asks only for what is new since the last poll.")
    follow: bool = Field(default=False, description="Poll again and again.")
    poll_interval: TimeLimit = Field(default="1m", description="The pause between polls.")
    max_response_size: Size = Field(default="64Mi", description="A larger page fails the run.")

    @model_validator(mode="after")
    def _check_request(self) -> Self:
        if self.body is not None and self.method == "GET":
            raise ValueError("body needs method: POST")
        looks_inside = self.paging and (self.paging.path or self.paging.more_path)
        if self.format != "json" and (self.records_path or self.cursor or self.fail_when or looks_inside):
            raise ValueError("recordsPath, failWhen, cursor and the paths of paging need format: json")
        return self

    def continuous(self) -> bool:
        return self.follow

    def can_read_again(self) -> bool:
        return True

    def delivers_everything(self) -> bool:
        return self.read == "All" or not (self.cursor or self.follow)

    def source_condition(self) -> str | None:
        if self.cursor is None:
            return None
        asked = [
            {name: value for name, value in each.items() if not _PAGE_SIZE.fullmatch(name)}
            for each in (self.query, self.body or {})
        ]
        return json.dumps([*asked, self.cursor.start], sort_keys=True)

    def guarantee(self) -> Guarantee:
        return "AtLeastOnce"

    def source(self, connections: Connections) -> str:
        followed = f" by {self.cursor.path}" if self.cursor else ""
        return super().source(connections) + followed

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.http.poll.origin import PollOrigin

        return PollOrigin(self, context)
