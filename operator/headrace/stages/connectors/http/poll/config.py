"""The options of `http.poll`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import Field, model_validator

from headrace.api.job import Guarantee
from headrace.api.model import Json, TimeLimit, digest
from headrace.api.plan import CHOSEN_BY
from headrace.plugin.config import Connections
from headrace.plugin.coverage import marks_updates
from headrace.stages.connectors.http import graphql
from headrace.stages.connectors.http.config import Http
from headrace.stages.connectors.http.pages.config import Cursor, ReadsPages
from headrace.stages.connectors.http.pages.parameters import with_parameter
from headrace.stages.messages.config import ReadsMessages

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.origin import Origin

_PAGE_SIZE = re.compile(r"\$?(limit|top|count|size|per_?page|page[_[]?size]?|max_?results)", re.IGNORECASE)
# These choose the order or the fields of records, and not the records.
_OF_THE_SHAPE = re.compile(
    r"\$?(sorts?|sort_?(by|order|key)|order_?by|fields(\[\w+])?|select|expand|properties)", re.IGNORECASE
)
_DIRECTION = re.compile(r"(asc|desc)(ending)?", re.IGNORECASE)
_NEUTRAL_HEADER = re.compile(
    r"user-agent|accept(-encoding|-charset)?|content-type|cache-control|(.*-)?(version|(request|correlation)-id)",
    re.IGNORECASE,
)


class HttpPoll(ReadsMessages, ReadsPages):
    """Fetches records from a web service, page by page."""

    attributes = {"timestamp": "TIMESTAMPTZ"}

    cursor: Cursor | None = Field(default=None, description="Asks only for what is new since the last poll.")
    follow: bool = Field(default=False, description="Poll again and again.")
    poll_interval: TimeLimit = Field(default="1m", description="The pause between polls.")

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        looks_inside = self.paging and (self.paging.path or self.paging.more_path)
        if self.format != "json" and (self.records_path or self.cursor or self.fail_when or looks_inside):
            raise ValueError("recordsPath, failWhen, cursor and the paths of paging need format: json")
        if self.cursor and self.body is not None:
            with_parameter(self.body, self.cursor.parameter, None)
        return self

    def continuous(self) -> bool:
        return self.follow

    def can_read_again(self) -> bool:
        return True

    def delivers_everything(self) -> bool:
        return self.read == "All" or not (self.cursor or self.follow)

    def sends_updates(self) -> bool:
        return self.cursor is not None and marks_updates(self.cursor.path)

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
        """A cursor holds only for the records that were asked for when it moved."""
        if self.cursor is None:
            return super().source(connections)
        http, body = connections[self.connection], _choosing(self.body or {})
        assert isinstance(http, Http)
        if query := graphql.query_in(self.body):
            body["query"] = re.sub(r"\bfirst:\s*\d+", "", query).split()
        request = [
            {
                name.lower(): each
                for name, each in http.headers.items()
                if not _NEUTRAL_HEADER.fullmatch(name)
            },
            sorted(parse_qsl(urlsplit(http.url or "").query, keep_blank_values=True)),
            http.oauth2.parameters if http.oauth2 else {},
            _choosing({name: str(each) for name, each in self.query.items()}),
            body,
            self.cursor.template,
        ]
        chosen = digest(json.dumps(request, sort_keys=True))[-8:]
        return f"{super().source(connections)} by {self.cursor.path}{CHOSEN_BY}{chosen}"

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.http.poll.origin import PollOrigin

        return PollOrigin(self, context)


def _choosing(options: Mapping[str, Json]) -> dict[str, Json]:
    """Those that may choose records."""

    def is_neutral(name: str, value: Json) -> bool:
        is_size = (name == "first" or _PAGE_SIZE.fullmatch(name)) and str(value).isdecimal()
        is_direction = name in ("order", "direction") and _DIRECTION.fullmatch(str(value))
        return bool(is_size or is_direction or _OF_THE_SHAPE.fullmatch(name))

    return {
        name: _choosing(value) if name == "variables" and isinstance(value, dict) else value
        for name, value in options.items()
        if not is_neutral(name, value)
    }
