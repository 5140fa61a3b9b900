"""The options that readers and writers of messages share, and those of logs such as Kafka and Kinesis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from headrace.api.errors import StageError
from headrace.api.job import Guarantee
from headrace.api.model import TimeLimit
from headrace.api.wording import did_you_mean
from headrace.plugin.config import Column, DestinationConfig, FieldName, OriginConfig, scan_of
from headrace.plugin.context import Context
from headrace.plugin.contract import Layout, Scan, Write
from headrace.sql.fields import require_distinct
from headrace.sql.metadata import SOURCE, TIME, MetadataField

Size = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,3}(Ki|Mi)$")]
BODY_FIELD = "message"


def size_in_bytes(size: str) -> int:
    return int(size[:-2]) << (10 if size.endswith("Ki") else 20)


class ReadsMessages(OriginConfig):
    # What this type knows of a message besides its body, with each one's DuckDB type.
    attributes: ClassVar[Mapping[str, str]] = {}

    format: Literal["json", "text", "raw", "syslog"] = Field(
        default="json", description="What a message holds. text and raw give the one field `message`."
    )
    columns: list[Column] | None = Field(
        default=None, min_length=1, description="Exactly the fields to read. By default they are inferred."
    )
    column_types: list[Column] = Field(
        default=[], description="The types of some fields, where the others are inferred."
    )
    envelope: dict[str, FieldName] = Field(
        default={}, description="Attributes of a message to add as fields, such as {key: order_id}."
    )

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.columns and self.column_types:
            raise ValueError("give either columns or columnTypes")
        for name in sorted(self.envelope.keys() - self.attributes.keys()):
            hint = did_you_mean(name, self.attributes) or f"; there are {', '.join(self.attributes)}"
            raise ValueError(f"envelope: a message has no attribute '{name}'{hint}")
        if any(field.lower().startswith("_hr_") for field in self.envelope.values()):
            raise ValueError("envelope: names that start with _hr_ are reserved")
        # Declaring a field of the envelope as what it is tells a mask that it is harmless.
        added = [column for column in self.envelope_columns().values() if column not in self.column_types]
        require_distinct(column.name for column in (*self.declared(), *added))
        if self.read == "All" and self.continuous():
            raise ValueError("this origin never ends a run, so it cannot go with read: All")
        return self

    def metadata_given(self) -> frozenset[str]:
        return frozenset({SOURCE, TIME})

    def declared(self) -> list[Column]:
        return self.columns or self.column_types

    def envelope_columns(self) -> dict[str, Column]:
        """By attribute, in the type's own order, since the API server reorders a map."""
        wanted = (name for name in self.attributes if name in self.envelope)
        return {name: Column(name=self.envelope[name], type=self.attributes[name]) for name in wanted}

    def layout(self) -> Layout:
        """Any message can be taken as text or as bytes."""
        return Layout(format=None if self.format in ("text", "raw") else self.format)

    def table_scan(self, table: str | None) -> Scan:
        added = {column.name: column.type for column in self.envelope_columns().values()}
        return replace(scan_of(self.columns, self.column_types), added=added)


class WritesRecords(DestinationConfig):
    """Sends each record as soon as it has it, so after a crash some are sent again."""

    include_metadata: list[MetadataField] = Field(default=[], description="The record metadata to write.")

    def guarantee(self) -> Guarantee:
        return "AtLeastOnce"

    def refuses_changelog(self) -> str | None:
        return None if "_hr_op" in self.include_metadata else "put _hr_op in includeMetadata to send them"

    def table_write(self, table: str | None) -> Write:
        return Write(keeps_types="Json")


class WritesMessages(WritesRecords):
    format: Literal["json", "text", "raw"] = Field(
        default="json", description="The whole record as JSON, or one field as text or as bytes."
    )
    body_field: FieldName = Field(default=BODY_FIELD, description="text and raw: the field to send.")
    key_field: FieldName | None = Field(default=None, description="The field that gives a message its key.")
    headers_field: FieldName | None = Field(
        default=None, description="A STRUCT, MAP or JSON object that gives a message its headers."
    )

    def refuses_changelog(self) -> str | None:
        return super().refuses_changelog() if self.format == "json" else "only the format json can mark them"

    def layout(self) -> Layout:
        return Layout(format=self.format)

    def table_write(self, table: str | None) -> Write:
        uses = [each for each in (self.key_field, self.headers_field) if each]
        if self.format == "json":
            return Write(uses=uses, keeps_types="Json")
        return Write({BODY_FIELD: self.body_field}, uses=uses, keeps_types="None")


class ReadsLog(ReadsMessages):
    start_from: str = Field(
        default="Earliest",
        description="Where the first run begins: Earliest, Latest, or a time such as 2026-12-01T06:00:00Z.",
    )
    follow: bool = Field(default=False, description="Keep waiting for new messages.")
    discovery_interval: TimeLimit = Field(default="30s", description="How often follow looks for new splits.")
    on_gap: Literal["Fail", "Skip"] = Field(
        default="Fail",
        description="If unread messages are gone: fail, or warn and go on with the oldest left.",
    )

    @field_validator("start_from")
    @classmethod
    def _check_start(cls, start: str) -> str:
        if start not in ("Earliest", "Latest"):
            try:
                datetime.fromisoformat(start)
            except ValueError:
                raise ValueError("must be Earliest, Latest, or a time such as 2026-12-01T06:00:00Z") from None
        return start

    def start_time(self) -> float | None:
        if self.start_from in ("Earliest", "Latest"):
            return None
        moment = datetime.fromisoformat(self.start_from)
        return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def continuous(self) -> bool:
        return self.follow

    def report_gap(self, gap: str, context: Context) -> None:
        """Returns only if reading may go on past it."""
        if self.on_gap == "Fail":
            advice = "To go on with the oldest message left, set onGap: Skip. To start over, reset the Job"
            raise StageError(f"{gap}. {advice}", reason="DataGap")
        context.warn(f"{gap}; going on with the oldest message left")
