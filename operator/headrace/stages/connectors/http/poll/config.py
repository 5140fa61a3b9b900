"""The options of `http.poll`."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from headrace.api.job import Guarantee
from headrace.api.model import TimeLimit
from headrace.plugin.config import Connections
from headrace.stages.connectors.http.pages.config import Cursor, ReadsPages
from headrace.stages.messages.config import ReadsMessages

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.origin import Origin

_PAGE_SIZE = re.compile(r"\$?(limit|top|count|size|per_?page|page[_[]?size]?|max_?results)", re.IGNORECASE)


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
