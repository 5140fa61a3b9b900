"""The `log` stage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import structlog
from pydantic import Field

from headrace.api.job import Guarantee
from headrace.plugin.config import DestinationConfig
from headrace.plugin.context import Context
from headrace.plugin.contract import Write
from headrace.plugin.destination import Destination
from headrace.plugin.tables import OP, TABLE
from headrace.sql.metadata import MetadataField

if TYPE_CHECKING:
    from headrace.plugin.batch import Batch, Rejected

log = structlog.get_logger(__name__)


class Log(DestinationConfig):
    """Writes each record, as JSON, to the engine's log."""

    limit: int | None = Field(
        default=None, ge=0, description="Log only this many records after each start, and count the rest."
    )
    include_metadata: list[MetadataField] = Field(
        default=[], description="The record metadata to log, besides _hr_table and _hr_op."
    )

    def table_write(self, table: str | None) -> Write:
        return Write()

    def guarantee(self) -> Guarantee:
        return "AtLeastOnce"

    def takes_tombstones(self) -> bool:
        return True

    def refuses_changelog(self) -> None:
        return None

    def open(self, context: Context) -> Destination:
        return _Logger(context.stage, self.limit, self.include_metadata)


class _Logger(Destination):
    def __init__(self, stage: str, limit: int | None, metadata: Sequence[str]) -> None:
        self._metadata = metadata
        self._stage = stage
        self._left = limit

    def write(self, batch: Batch) -> Sequence[Rejected]:
        from headrace.plugin.batch import without_metadata
        from headrace.sql.text_columns import to_json

        if self._left is not None:
            batch = batch.slice(0, self._left)
            self._left -= batch.num_rows
        if batch.num_rows:
            for text in to_json(without_metadata(batch, TABLE, OP, *self._metadata)).to_pylist():
                log.info(text, stage=self._stage)
        return ()
