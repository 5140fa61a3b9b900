"""The `finish` and `alert` stages, which act on the Job itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from headrace.api.job import Guarantee
from headrace.plugin.config import DestinationConfig, Expression
from headrace.plugin.context import Context
from headrace.plugin.contract import Write
from headrace.plugin.destination import Destination
from headrace.plugin.tables import Fields
from headrace.sql import enclosed
from headrace.sql.steps import Assign, Failure, Step

if TYPE_CHECKING:
    from headrace.plugin.batch import Batch, Rejected

_TEXT = "_hr_alert"
_MOST_ALERTS_A_BATCH = 10


class Finish(DestinationConfig):
    """Ends the run, as a success, when any record reaches it. What was read by then is still committed."""

    def table_write(self, table: str | None) -> Write:
        return Write({})

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def ends_run(self) -> bool:
        return True

    def takes_tombstones(self) -> bool:
        return True

    def refuses_changelog(self) -> None:
        return None

    def open(self, context: Context) -> Destination:
        return _Executor(lambda _: context.finishing.set())


class Alert(DestinationConfig):
    """Raises a warning Event on the Job for each distinct text."""

    text: Expression = Field(description="A SQL expression. Anyone who can read the Job can read it.")

    def guarantee(self) -> Guarantee:
        return "AtLeastOnce"

    def table_write(self, table: str | None) -> Write:
        return Write({}, expressions=[self.text])

    def open(self, context: Context) -> Destination:
        def warn(batch: Batch) -> None:
            texts = batch[_TEXT].unique().drop_null()
            for text in texts[:_MOST_ALERTS_A_BATCH].to_pylist():
                context.warn(text)
            if len(texts) > _MOST_ALERTS_A_BATCH:
                context.warn(f"and {len(texts) - _MOST_ALERTS_A_BATCH} more alerts")

        return _Executor(
            warn, Assign(_TEXT, f"CAST({enclosed(self.text)} AS VARCHAR)", Failure.of_expression(self.text))
        )


class _Executor(Destination):
    def __init__(self, act: Callable[[Batch], None], *steps: Step) -> None:
        self._act = act
        self._steps = steps

    def steps(self, fields: Fields) -> Sequence[Step]:
        return self._steps

    def write(self, batch: Batch) -> Sequence[Rejected]:
        if batch.num_rows:
            self._act(batch)
        return ()
