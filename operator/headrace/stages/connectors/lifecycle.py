"""The `lifecycle` stage."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headrace.api.errors import StageError
from headrace.api.job import Guarantee
from headrace.plugin.config import OriginConfig
from headrace.plugin.context import Context
from headrace.plugin.contract import Scan
from headrace.plugin.events import EVENT_FIELDS

if TYPE_CHECKING:
    from headrace.plugin.origin import Origin

START, SUCCESS, FAILURE, STOP = "start", "success", "failure", "stop"


class Lifecycle(OriginConfig):
    """Emits one event on `start` before a run reads, and on `success`, `failure` and `stop` after it."""

    def lanes(self) -> tuple[str, ...]:
        return (START, SUCCESS, FAILURE, STOP)

    def optional_lanes(self) -> tuple[str, ...]:
        return self.lanes()

    def table_scan(self, table: str | None) -> Scan:
        return Scan((), added=dict.fromkeys(EVENT_FIELDS))

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def metadata_given(self) -> frozenset[str]:
        return frozenset()

    def open(self, context: Context) -> Origin:
        raise StageError("the engine itself sends a lifecycle stage's events")
