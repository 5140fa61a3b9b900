"""The options of `dedupe`."""

from __future__ import annotations

from pydantic import Field

from headrace.plugin.config import FieldName, ProcessorConfig
from headrace.sql import relational
from headrace.stages.timing import TimeLimit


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

    def relational_plan(self) -> relational.Plan:
        return [
            relational.Distinct(
                self.compared, within=self.within, count=self.count, nulls_match=self.nulls_match
            )
        ]
