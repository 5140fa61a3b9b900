"""The options of `generate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from headrace.api.job import Guarantee
from headrace.plugin.config import ComputedField, Connections, OriginConfig
from headrace.plugin.context import Context
from headrace.plugin.contract import Scan
from headrace.sql import relational

if TYPE_CHECKING:
    from headrace.plugin.origin import Origin


class Generate(OriginConfig):
    """Makes numbered records, for trying things out. `id` counts from 0."""

    count: int | None = Field(default=None, ge=0, description="How many records there are.")
    follow: bool = Field(default=False, description="Never end. With count, wait after the last record.")
    fields: list[ComputedField] = Field(default=[], description="More fields, computed from id.")

    @model_validator(mode="after")
    def _ends_or_follows(self) -> Self:
        if self.count is None and not self.follow:
            raise ValueError("give count, or follow: true")
        return self

    def continuous(self) -> bool:
        return self.follow

    def table_scan(self, table: str | None) -> Scan:
        formulas = [("id", "CAST(0 AS BIGINT)"), *((field.name, field.expr) for field in self.fields)]
        return Scan((), computed=[relational.Compute(*each) for each in formulas])

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def source(self, connections: Connections) -> str:
        return "generated numbers"

    def metadata_given(self) -> frozenset[str]:
        return frozenset()

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.generate.origin import Numbers

        return Numbers(self, context)
