"""Numbers that a stage keeps about a run. They are checkpointed, so a replayed record counts once."""

import math
import re
from collections.abc import Mapping

from headrace.api.errors import StageError

# They share the Checkpoint with the offsets.
_MOST = 32
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,62}")


class Metrics:
    def __init__(self) -> None:
        self._counts: dict[str, float] = {}
        self._gauges: dict[str, float] = {}

    def count(self, name: str, amount: float = 1) -> None:
        self._set(self._counts, name, self._counts.get(name, 0) + float(amount))

    def gauge(self, name: str, value: float) -> None:
        self._set(self._gauges, name, float(value))

    def counts(self) -> dict[str, float]:
        return self._counts.copy()

    def gauges(self) -> dict[str, float]:
        return self._gauges.copy()

    def added_to(self, earlier: Mapping[str, float]) -> dict[str, float]:
        """The run's values, given those that earlier engines left."""
        counts = {name: earlier.get(name, 0) + amount for name, amount in self.counts().items()}
        return dict(list({**earlier, **counts, **self._gauges}.items())[:_MOST])

    def _set(self, values: dict[str, float], name: str, value: float) -> None:
        if name not in values and not (_NAME.fullmatch(name) and len(self._counts | self._gauges) < _MOST):
            message = f"a stage has at most {_MOST} metrics, named with letters, digits and _"
            raise StageError(message, reason="InvalidMetric")
        if not math.isfinite(value):
            raise StageError(f"the metric {name} is not a finite number", reason="InvalidMetric")
        values[name] = value
