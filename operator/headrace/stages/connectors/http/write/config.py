"""The options of `http.write`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from headrace.plugin.config import Expression, FieldName
from headrace.stages.connectors.http.config import CallsHttp
from headrace.stages.messages.config import Size, WritesRecords

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.destination import Destination


class HttpWrite(WritesRecords, CallsHttp):
    """Sends records to a web service as JSON, at least once."""

    method: Literal["POST", "PUT", "PATCH"] = Field(default="POST", description="The method.")
    format: Literal["json", "jsonl", "single"] = Field(
        default="json", description="An array of records, JSON Lines, or one record for each request."
    )
    records_field: FieldName | None = Field(
        default=None, description="json: send an object that has the array under this key."
    )
    max_records: int = Field(default=500, ge=1, description="The most records in one request.")
    max_request_size: Size = Field(default="1Mi", description="A larger record goes in a request of its own.")
    concurrency: int = Field(default=1, ge=1, le=64, description="Requests at once. Over 1, order is lost.")
    fail_when: Expression | None = Field(
        default=None,
        description="A SQL condition on an answer's fields that makes it a failure, such as "
        "accepted < received. By default, the usual ways to report one are known.",
    )
    max_response_size: Size = Field(default="64Mi", description="A larger answer fails the run.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.records_field and self.format != "json":
            raise ValueError("recordsField needs format: json")
        return self

    def refuses_changelog(self) -> str | None:
        unordered = (
            "with concurrency over 1, changes would lose their order" if self.concurrency > 1 else None
        )
        return super().refuses_changelog() or unordered

    def open(self, context: Context) -> Destination:
        from headrace.stages.connectors.http.write.destination import HttpDestination

        return HttpDestination(self, context)
