"""What users' code hands its output to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace.api.errors import StageError
from headrace.api.plan import MAIN
from headrace.plugin.code.faults import CODE_FAILED, record_failure
from headrace.sql.steps import Failure

if TYPE_CHECKING:
    from headrace.plugin.batch import Batch
    from headrace.plugin.context import Context

Record: TypeAlias = dict[str, Any]

_REFUSED = "Refused"
_MOST_ALERTS = 10


class _Outlet:
    def __init__(self, lanes: Sequence[str], context: Context, input_: str | None) -> None:
        # Where the stage names its inputs: the one that this call is about.
        self.input = input_
        self._lanes = lanes
        self._context = context
        self._alerts: set[str] = set()

    def alert(self, text: str) -> None:
        """Raises a warning Event on the Job. Anyone who can read the Job can read it."""
        self._alerts.add(text := str(text))
        if len(self._alerts) <= _MOST_ALERTS:
            self._context.warn(text)
        elif len(self._alerts) == _MOST_ALERTS + 1:
            self._context.warn("and more alerts")

    def _check(self, lane: str) -> None:
        if lane not in self._lanes:
            # The name that was asked for may be a record's value.
            named = ", ".join(filter(None, self._lanes))
            advice = f"name one of: {named}" if named else "it has only its main lane"
            raise StageError(f"the code emits to a lane that the stage lacks; {advice}", reason=CODE_FAILED)

    def _refusal(self, message: str, code: str) -> Failure:
        withheld = "the code refused it; its message is left out, since a mask lies downstream"
        return Failure(str(code), withheld if self._context.redacting else str(message))


class Emitter(_Outlet):
    """A call of the code gives either all that it emitted, or an error."""

    def __init__(
        self, lanes: Sequence[str], context: Context, input_: str | None = None, batch: Batch | None = None
    ) -> None:
        super().__init__(lanes, context, input_)
        self._batch = batch
        self._call = 0
        # For the engine: each lane's records with the number of the call that gave them, and failed calls.
        self.emitted: dict[str, list[tuple[int, Record]]] = {lane: [] for lane in lanes}
        self.failed: dict[int, Failure] = {}

    def __call__(self, record: Mapping[str, Any], lane: str = MAIN) -> None:
        self._check(lane)
        if not isinstance(record, dict | Mapping):
            raise StageError(f"emit() takes a dict, not a {type(record).__name__}", reason=CODE_FAILED)
        # The code may change a record and emit it again.
        copy = {name: deepcopy(each) if type(each) in (dict, list) else each for name, each in record.items()}
        self.emitted[lane].append((self._call, copy))

    def error(self, message: str, code: str = _REFUSED) -> None:
        """Makes error records of what this call was given. The message should quote no value."""
        self.failed.setdefault(self._call, self._refusal(message, code))

    def metadata(self, name: str) -> Any:
        """`_hr_source`, `_hr_table` or `_hr_time` of the record that is being transformed, or None."""
        if self._batch is None or name not in self._batch.column_names:
            return None
        return self._batch[name][self._call].as_py()

    def attempt(self, number: int, call: Callable[..., Any], *arguments: Any) -> Any:
        """For the engine: makes one call of the code."""
        self._call = number
        try:
            return call(*arguments)
        except (Exception, SystemExit) as error:
            self.failed.setdefault(number, record_failure(error, self._context))
            return None


class BatchEmitter(_Outlet):
    def __init__(self, lanes: Sequence[str], context: Context, input_: str | None = None) -> None:
        super().__init__(lanes, context, input_)
        self.emitted: list[tuple[str, Batch]] = []
        self.failed: list[tuple[Batch, Failure]] = []

    def __call__(self, batch: Batch, lane: str = MAIN) -> None:
        """Takes an Arrow table, or anything that `pyarrow.table` does, such as a Polars frame."""
        import pyarrow as pa

        self._check(lane)
        self.emitted.append((lane, pa.table(batch)))

    def error(self, records: Batch, message: str, code: str = _REFUSED) -> None:
        """Makes error records of these rows of the batch. The message should quote no value."""
        import pyarrow as pa

        self.failed.append((pa.table(records), self._refusal(message, code)))
