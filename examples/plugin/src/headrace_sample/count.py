"""An origin that goes on where it left off."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from headrace.plugin import Context, OriginConfig, Scan

if TYPE_CHECKING:
    from headrace.plugin import Origin


class Count(OriginConfig):
    """Counts from 0."""

    below: int = Field(description="Where to stop.")

    def table_scan(self, table: str | None) -> Scan:
        return Scan((), added={"n": "BIGINT"})

    def guarantee(self) -> Literal["ExactlyOnce"]:
        return "ExactlyOnce"

    def source(self, connections: object) -> str:
        return "numbers"

    def open(self, context: Context) -> Origin:
        # The operator imports this module too, and has no use for Arrow or a driver.
        from headrace_sample.counter import Counter

        return Counter(self.below, context)
