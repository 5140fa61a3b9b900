"""The options of `dedupe`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from headrace.api.model import Json
from headrace.api.plan import MAIN
from headrace.plugin.config import ColumnFlow, FieldName, ProcessorConfig, StateTerm
from headrace.plugin.context import Context
from headrace.sql.times import microseconds
from headrace.stages.timing import TimeLimit

if TYPE_CHECKING:
    from headrace.plugin.processor import Processor

DUPLICATES = "duplicates"


class Dedupe(ProcessorConfig):
    """Passes on the first record with each key, and sends the others to the lane `duplicates`."""

    compared: list[FieldName] = Field(
        default=[], alias="keys", description="The fields to compare. None compares all of them."
    )
    within: TimeLimit | None = Field(
        default=None,
        description="A duplicate's time is at most this far from that of the record that passed.",
    )
    count: int | None = Field(default=None, ge=1, description="Remember only this many records that passed.")
    nulls_match: bool = Field(default=False, description="Whether a NULL in a key equals a NULL.")

    def lanes(self) -> tuple[str, ...]:
        return (MAIN, DUPLICATES)

    def optional_lanes(self) -> tuple[str, ...]:
        return (DUPLICATES,)

    def column_flow(self) -> ColumnFlow:
        return ColumnFlow(used=frozenset(self.compared))

    def keys(self) -> tuple[str, ...]:
        # The count is over all keys.
        return () if self.count else tuple(self.compared)

    def refuses_changelog(self) -> str:
        return "it would take each change of a row for a duplicate"

    def uses_time(self) -> bool:
        return self.within is not None

    def state_layout(self) -> str:
        fields = ", ".join(sorted({name.lower() for name in self.compared})) or "all fields"
        return f"dedupe on {fields}{' by time' if self.within else ''}"

    def state_terms(self, parameters: Mapping[str, Json]) -> Mapping[str, StateTerm]:
        return {
            "how far back it looks": microseconds(self.within) if self.within else math.inf,
            "how many records it remembers": self.count or math.inf,
        }

    def remembered_fields(self) -> list[str]:
        return self.compared

    def open(self, context: Context) -> Processor:
        from headrace.stages.processors.dedupe.memory import Deduplicator

        return Deduplicator(self, context.scratch, context.pieces)
