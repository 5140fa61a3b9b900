"""Runs a destination on a thread of its own, so that writing overlaps with reading and evaluating."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from headrace.api.errors import blaming
from headrace.api.model import Json
from headrace.api.plan import PlannedStage
from headrace.plugin.batch import Batch, Rejected, with_run
from headrace.plugin.destination import Destination
from headrace.plugin.events import Event
from headrace.plugin.tables import TableInfo, table_of
from headrace.sql.metadata import OP

T = TypeVar("T")

# More would add memory and no speed. A full queue holds up the evaluator, and so the origins.
_QUEUED_BATCHES = 2


@dataclass(frozen=True)
class Written:
    records: int
    rejected: Sequence[Rejected]
    table: str | None
    from_errors: bool

    @property
    def delivered(self) -> int:
        """How many records count as output: none of those from an error lane do."""
        return 0 if self.from_errors else self.records


class DestinationWriter:
    def __init__(self, stage: PlannedStage, destination: Destination, run: str | None = None) -> None:
        """`run` is given if the stage asks for `_hr_run`."""
        self._run = run
        self.stage = stage
        self.destination = destination
        self.has_uncommitted = False
        # Told the table of each batch of data that it is given.
        self.on_write: Callable[[TableInfo | None], None] = lambda _: None
        # By source table, whether its latest record was written as a row. Kept by the destination's thread.
        self.leaves_rows: dict[str, bool] = {}
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=stage.name)
        self._writes: deque[Future[Written]] = deque()
        self._given: dict[str, tuple[bool, set[str]]] = {}

    def write(self, batch: Batch, *, from_errors: bool) -> None:
        self.has_uncommitted = True
        batch = with_run(batch, self._run) if self._run else batch
        if len(self._writes) >= _QUEUED_BATCHES:
            self._writes[-_QUEUED_BATCHES].result()
        self._writes.append(self.call(lambda: self._write(batch, from_errors)))
        if not from_errors:
            self.on_write(table := table_of(batch))
            if batch.num_rows:
                given = self._given.setdefault(
                    table.name if table else "", (bool(table and table.keys), set())
                )
                given[1].update(batch.column_names)

    def take_written(self) -> dict[str, tuple[bool, set[str]]]:
        """For each source table since the last call: whether it has keys, and its fields."""
        given, self._given = self._given, {}
        return given

    def _write(self, batch: Batch, from_errors: bool) -> Written:
        rejected = self.destination.write(batch)
        refused = sum(each.records.num_rows for each in rejected)
        if (table := table_of(batch)) and not from_errors and (batch.num_rows or table.load):
            self.leaves_rows[table.name] = not refused and _ends_with_row(batch, table)
        return Written(batch.num_rows - refused, rejected, table.name if table else None, from_errors)

    def written(self, *, wait: bool) -> Iterator[Written]:
        while self._writes and (wait or self._writes[0].done()):
            yield self._writes.popleft().result()

    def commit(self, staged: Json) -> Future[Sequence[Event]]:
        return self.call(lambda: commit_and_tell(self.destination, staged))

    def call(self, action: Callable[[], T]) -> Future[T]:
        """Runs `action` on the destination's thread, after all earlier calls."""

        def blamed() -> T:
            with blaming(self.stage.name):
                return action()

        return self._thread.submit(blamed)

    def close(self) -> None:
        for write in self._writes:
            write.cancel()
        closed = self.call(self.destination.close)
        self._thread.shutdown()
        closed.result()


def _ends_with_row(batch: Batch, table: TableInfo) -> bool:
    if table.retracts or not batch.num_rows:
        return False
    return OP not in batch.column_names or batch[OP][-1].as_py() in ("insert", "update")


def commit_and_tell(destination: Destination, staged: Json) -> Sequence[Event]:
    events = destination.events(staged)
    destination.commit(staged)
    return events
