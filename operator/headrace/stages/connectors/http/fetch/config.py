"""The options of `http.fetch`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from headrace.api.job import Guarantee
from headrace.api.model import Json
from headrace.plugin.config import Column, Expression, FieldName, Options, ProcessorConfig
from headrace.sql import identifier
from headrace.sql.fields import fields_named, require_distinct
from headrace.sql.flow import ColumnFlow, fields_in
from headrace.sql.metadata import SOURCE, TIME
from headrace.stages.connectors.http import graphql
from headrace.stages.connectors.http.fetch.templates import has_stray_brace, names_in
from headrace.stages.connectors.http.pages.config import ReadsPages

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.processor import Processor


class Carried(Options):
    name: FieldName = Field(description="The field to set.")
    expr: Expression | None = Field(
        default=None, description="A SQL expression on the input record. By default its field of that name."
    )

    @property
    def sql(self) -> str:
        return self.expr or identifier(self.name)


class HttpFetch(ReadsPages, ProcessorConfig):
    """Makes a request for each record, and emits the records of the answer. `{name}` stands for a field."""

    carry: list[Carried] = Field(default=[], description="Fields to give each record of the answer.")
    keep_input: bool = Field(
        default=False, description="Keep all fields of the input record, and emit it even without an answer."
    )
    columns: list[Column] | None = Field(
        default=None, min_length=1, description="Exactly the fields to take from the answer. By default all."
    )
    column_types: list[Column] = Field(
        default=[], description="The types of some fields of the answer, where the others are inferred."
    )
    ignore_statuses: list[Annotated[int, Field(ge=400, le=499)]] = Field(
        default=[], description="Statuses that mean no records and no error, such as 404."
    )
    may_find_nothing: bool = Field(
        default=False, description="Go on although each request so far has got one of ignoreStatuses."
    )
    on_unavailable: Literal["Fail", "ErrorRecord"] = Field(
        default="Fail",
        description="If one resource keeps giving 5xx or no answer while others work: fail the run, so that "
        "it is retried, or give the record up as an error record.",
    )
    concurrency: int = Field(default=16, ge=1, le=64, description="Requests at once. The order is kept.")

    @model_validator(mode="after")
    def _check_fetch(self) -> Self:
        if has_stray_brace(self.path):
            raise ValueError("path: a field is written as {name}, and any other brace as %7B or %7D")
        if re.search(r'"\{[-\w.]+\}"|:\s*\{[-\w.]+\}', graphql.query_in(self.body) or ""):
            raise ValueError("no field goes into the text of a GraphQL query; put it in variables")
        if not (self.requested() or "${" in self.model_dump_json()):
            raise ValueError("path, query or body must hold a field as {name}; for one request use http.poll")
        if self.columns and self.column_types:
            raise ValueError("give either columns or columnTypes")
        if never := {401, 407, 408, 425, 429}.intersection(self.ignore_statuses):
            raise ValueError(f"ignoreStatuses: {min(never)} says nothing about one record")
        names = [each.name for each in self.carry] + [each.name for each in self.declared()]
        if any(name.lower().startswith("_hr_") for name in names):
            raise ValueError("names that start with _hr_ are reserved")
        require_distinct(names)
        return self

    def body_template(self) -> dict[str, Json]:
        """The part of the body in which fields are filled in. GraphQL has braces of its own."""
        is_graphql = graphql.query_in(self.body) is not None
        return {name: each for name, each in (self.body or {}).items() if name != "query" or not is_graphql}

    def requested(self) -> dict[str, str]:
        """The SQL for each name in the request. A dot leads into a struct."""
        names = names_in([self.path, self.query, self.body_template()])
        return {name: ".".join(map(identifier, name.split("."))) for name in sorted(names)}

    def declared(self) -> list[Column]:
        return self.columns or self.column_types

    def column_flow(self) -> ColumnFlow:
        """An answer may repeat what was asked, so any of its fields counts as made from those."""
        asked = fields_in(*self.requested().values())
        carried = {each.name: fields_in(each.sql) for each in self.carry}
        copies = (each for each in self.carry if [each.sql.strip('"')] == list(carried[each.name]))
        request = self.model_dump_json(include={"path", "query", "body", "records_path"})
        # Where other fields pass, a formula is taken to see those before it. These see the input.
        is_misleading = self.keep_input and any(
            fields_named(each.name, carried[later.name])
            for place, each in enumerate(self.carry, 1)
            for later in self.carry[place:]
        )
        return ColumnFlow(
            assigned=carried | {each.name: asked for each in self.declared()},
            used=asked.union(*carried.values()),
            keeps_others=self.keep_input,
            copied=frozenset(each.name for each in copies),
            types={each.name: each.type for each in self.declared()},
            formulas=() if is_misleading else [(each.name, each.sql) for each in self.carry],
            conditions=list(self.requested().values()),
            unpacked=frozenset() if self.columns else asked,
            methods={each.name: request for each in self.declared()},
        )

    def metadata_kept(self, entering: frozenset[str]) -> frozenset[str]:
        return entering & {SOURCE, TIME}

    def lists_children(self) -> bool:
        """A path that ends in a field names one resource, of which an update gives a new version."""
        names_one = re.search(r"\}(\.\w+)?/?$", self.path) and not self.paging
        return not (self.keep_input or names_one)

    def takes(self, path: str) -> bool:
        """Whether its requests or its output may get the value at a path such as `author.email`."""
        wanted = path.lower().split(".")
        named = [*self.requested(), *(each.expr or each.name for each in self.carry)]
        return self.keep_input or any(
            not re.fullmatch(r"[\w.]+", each)
            or all(a == b for a, b in zip(each.lower().split("."), wanted, strict=False))
            for each in named
        )

    def refuses_changelog(self) -> str:
        return "it cannot tell which of its records a delete or an update would remove"

    def guarantee(self) -> Guarantee:
        """A request may be repeated, but not its records."""
        return "ExactlyOnce"

    def keys(self) -> None:
        return None

    def state_layout(self) -> None:
        """It remembers only the types of fields, which no edit needs consent to forget."""
        return

    def open(self, context: Context) -> Processor:
        from headrace.stages.connectors.http.fetch.processor import Fetcher

        return Fetcher(self, context)
