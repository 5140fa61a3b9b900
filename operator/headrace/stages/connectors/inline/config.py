"""The options of `inline`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from headrace.api.job import Guarantee
from headrace.api.model import Json
from headrace.plugin.config import Column, Connections, OriginConfig
from headrace.plugin.context import Context
from headrace.plugin.contract import Scan
from headrace.sql.metadata import METADATA_FIELDS

if TYPE_CHECKING:
    from headrace.plugin.origin import Origin


class Inline(OriginConfig):
    """Emits records that are written in the manifest. Appended ones are new; any other edit makes all new."""

    records: list[dict[str, Json]] = Field(description="The records.")
    columns: list[Column] | None = Field(
        default=None,
        description="The fields and their types. Left out, types are inferred, "
        "and in a cluster the fields are in alphabetical order.",
    )

    def table_scan(self, table: str | None) -> Scan:
        types = {column.name: column.type for column in self.columns or ()}
        return Scan((), added=types or dict.fromkeys(name for record in self.records for name in record))

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def source(self, connections: Connections) -> str:
        return "inline records"

    def metadata_given(self) -> frozenset[str]:
        return METADATA_FIELDS.intersection(name for record in self.records for name in record)

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.inline.origin import Listed

        return Listed(self, context)
