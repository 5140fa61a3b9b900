"""How a running engine is doing. Other threads read it without a lock, for metrics and progress bars."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from headrace.api.job import Records
from headrace.engines.standard.tally import Tally
from headrace.plugin.metrics import Metrics
from headrace.plugin.origin import Origin


@dataclass
class EngineStats:
    """Since this engine started, whether committed or not."""

    counted: Records = field(default_factory=Records)
    tally: Tally = field(default_factory=Tally)
    metrics: Mapping[str, Metrics] = field(default_factory=dict)
    # In seconds, by origin.
    lags: Mapping[str, float] = field(default_factory=dict)
    origins: Sequence[Origin] = ()
    checkpoints: int = 0
    checkpoint_seconds: float = 0
    # Unix time.
    checkpointed_at: float | None = None

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.checkpoints += 1
        self.checkpoint_seconds += time.monotonic() - began
        self.checkpointed_at = time.time()

    def share_read(self) -> float | None:
        """From 0 to 1, if every origin knows the size of its input."""
        shares = [origin.share_read for origin in self.origins]
        known = [share for share in shares if share is not None]
        return sum(known) / len(known) if known and len(known) == len(shares) else None
