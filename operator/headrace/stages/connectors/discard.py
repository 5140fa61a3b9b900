"""The `discard` stage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headrace.api.job import Guarantee
from headrace.plugin.config import DestinationConfig
from headrace.plugin.context import Context
from headrace.plugin.contract import Write
from headrace.plugin.destination import Destination

if TYPE_CHECKING:
    from headrace.plugin.batch import Batch, Rejected


class Discard(DestinationConfig):
    """Counts records and drops them."""

    def table_write(self, table: str | None) -> Write:
        return Write({})

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def takes_tombstones(self) -> bool:
        return True

    def refuses_changelog(self) -> None:
        return None

    def open(self, context: Context) -> Destination:
        return _Nowhere()


class _Nowhere(Destination):
    def write(self, batch: Batch) -> Sequence[Rejected]:
        return ()
