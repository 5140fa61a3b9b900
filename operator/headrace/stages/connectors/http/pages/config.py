"""The options of the stages that read pages of records."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headrace.api.model import Duration, Json
from headrace.plugin.config import Expression, Options
from headrace.stages.connectors.http.config import CallsHttp
from headrace.stages.connectors.http.pages.parameters import with_parameter
from headrace.stages.messages.config import Size

JsonPath = Annotated[str, Field(min_length=1)]
Parameter = Annotated[str, Field(min_length=1)]

_CURSOR = "{cursor}"
# A space is only for the forms of a time, so that no value can add a word to a query.
_PLAIN_VALUE = re.compile(
    r"[\w.:+/-]+( [0-9][0-9.:]*(Z|[-+][0-9:]+| [-+][0-9:]+| UTC)?)?|\w{3}, \d\d \w{3} \d{4} [0-9:]{8} GMT",
    re.ASCII,
)
_RELAY_FLAGS = {"endCursor": "hasNextPage", "startCursor": "hasPreviousPage"}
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
    check_total: bool = Field(
        default=True,
        description="Whether to stop if the pages end at a cap, before their stated total.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = {name for name in ("path", "parameter") if getattr(self, name)}
        if missing := _NEEDS[self.type] - given:
            raise ValueError(f"paging by {self.type} needs {' and '.join(sorted(missing))}")
        if surplus := given - _NEEDS[self.type]:
            raise ValueError(f"paging by {self.type} takes no {' or '.join(sorted(surplus))}")
        return self

    def flag_path(self) -> str | None:
        """Relay gives a cursor on the last page too, and tells of the end beside it."""
        holder, _, name = (self.path or "").rpartition(".")
        is_relay = self.type == "Token" and holder.endswith("pageInfo") and name in _RELAY_FLAGS
        return self.more_path or (f"{holder}.{_RELAY_FLAGS[name]}" if is_relay else None)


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
    template: str | None = Field(
        default=None, description="A text to send as the parameter, in which {cursor} stands for the value."
    )
    lookback: Duration = Field(
        default="10m",
        description="For times: how far behind the cursor to look for late records.",
    )

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        if self.template is not None and (_CURSOR not in self.template or self.start is None):
            raise ValueError(f"template must hold {_CURSOR}, and needs start for the first poll")
        return self

    def fits_template(self, value: str) -> bool:
        """Each service has its own escapes, so a value that would need one is not sent."""
        return self.template is None or bool(_PLAIN_VALUE.fullmatch(value) and "--" not in value)

    def sent(self, value: str) -> str:
        return value if self.template is None else self.template.replace(_CURSOR, value)


class ReadsPages(CallsHttp):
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
    allow_cut_lists: bool = Field(
        default=False, description="GraphQL: take a record although a list inside it has a next page."
    )
    max_response_size: Size = Field(default="64Mi", description="A larger page is a failure.")

    @model_validator(mode="after")
    def _check_body(self) -> Self:
        if self.body is not None and self.method == "GET":
            raise ValueError("body needs method: POST")
        if self.body is not None and self.paging and self.paging.parameter:
            with_parameter(self.body, self.paging.parameter, None)
        return self
