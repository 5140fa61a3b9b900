"""The two-phase commit that makes a run exactly-once.

1. Each destination prepares: what it was given becomes durable, but is not yet visible.
2. One compare-and-swap of the Checkpoint stores the offsets, the processors' state and the prepared commits.
3. Each destination commits, which makes its output visible.

The swap is the only moment that counts. An engine that dies before it has changed nothing, and its successor
reads the same records again. One that dies after it leaves commits that the successor repeats
(`recovery.py`), so a commit must be safe to repeat. The swap fails once a later epoch is granted
(`handle.py`).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise

from headrace.api.checkpoint import EngineState, Payload, PendingCommit, Progress, Sample
from headrace.api.job import Records
from headrace.api.plan import Plan
from headrace.engines.checkpoint import offsets, processor_state
from headrace.engines.checkpoint.handle import CheckpointHandle
from headrace.engines.checkpoint.load import LoadCounter
from headrace.engines.checkpoint.payload import pack
from headrace.engines.checkpoint.pieces import Pieces
from headrace.engines.checkpoint.recovery import Recovered
from headrace.engines.checkpoint.state_archive import StateArchive
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.engines.standard.stats import Meter, Tally
from headrace.engines.standard.throttle import Stopwatch
from headrace.plugin.events import Event
from headrace.plugin.metrics import Metrics
from headrace.plugin.origin import Position

_OLDEST = timedelta(days=31)
# Samples are at most this share of their age apart. That bounds both a rate's error and their number.
_RESOLUTION = 0.1


@dataclass(frozen=True)
class EnginePosition:
    """Where this engine is, since it started. All that it has read has reached the destinations."""

    moves: Mapping[str, Position] = field(default_factory=dict)
    counted: Records = field(default_factory=Records)
    lag_seconds: float | None = None
    warnings: Sequence[str] = ()
    left_behind: Sequence[str] = ()
    # Taken only for a write. While nothing else has changed, the stored ones are as good as new ones.
    snapshots: Callable[[], Mapping[str, bytes | None]] = field(default=dict, compare=False)
    tally: Tally = field(default_factory=Tally, compare=False)
    metrics: Mapping[str, Metrics] = field(default_factory=dict, compare=False)
    skipped: Sequence[str] = ()


class Checkpointer:
    def __init__(
        self,
        plan: Plan,
        handle: CheckpointHandle,
        archive: StateArchive | None,
        pieces: Pieces,
        recovered: Recovered,
    ) -> None:
        self._pieces = pieces
        self._plan = plan
        self._handle = handle
        self._archive = archive
        self._recovered = recovered
        self._state = recovered.state
        self._meter = Meter((stage.name for stage in plan.stages), datetime.now(UTC))
        grant = handle.spec
        self.load = LoadCounter.resumed(plan, grant.epoch, grant.run.id, recovered.state, recovered.peers)
        self._stored: tuple[EnginePosition, Progress] | None = None
        # The seconds that it took to store the offsets and the state, the last time.
        self.cost = 0.0
        # All that are open, whether or not they take part in a checkpoint.
        self.writers: list[DestinationWriter] = []

    def checkpoint(
        self, writers: Sequence[DestinationWriter], position: EnginePosition, *, ended: bool = False
    ) -> dict[str, Sequence[Event]]:
        """Returns what each destination has to tell of its commit."""
        prepared = [(writer, writer.call(writer.destination.prepare)) for writer in writers]
        staged = [(writer, future.result()) for writer, future in prepared if future.result() is not None]
        pending = [
            PendingCommit(
                stage=writer.stage.name, type=writer.stage.type, config=writer.stage.config, staged=what
            )
            for writer, what in staged
        ]
        for writer, what in staged:
            files = writer.call(partial(writer.destination.published_files, what))
            self.load.written(writer.stage.name, files.result())
        self.store(position, "Committing" if ended else "Reading", pending)
        commits = {writer.stage.name: writer.commit(what) for writer, what in staged}
        for writer in writers:
            writer.has_uncommitted = False
        return {stage: future.result() for stage, future in commits.items()}

    def store(
        self, position: EnginePosition, progress: Progress, pending: Sequence[PendingCommit] = ()
    ) -> None:
        if not pending and not self._state.has_pending and self._stored == (position, progress):
            # Nothing to write. Looking is how an idle engine learns that it has been replaced.
            self._handle.confirm()
            self.cost = 0
            return
        stopwatch = Stopwatch()
        state, named = self._packed(position, progress, pending)
        self._handle.store(state)
        self.cost = stopwatch.worked()
        if self._archive:
            self._archive.put_head(self._handle.spec)
        self._pieces.collect(named, self._handle.is_granted)
        self._state, self._stored = state.but(packed=None), (position, progress)
        # This only tidies up, so nothing waits for it, or fails with it.
        for writer in self.writers:
            writer.call(writer.destination.forget_commits)

    def _packed(
        self, position: EnginePosition, progress: Progress, pending: Sequence[PendingCommit]
    ) -> tuple[EngineState, set[str]]:
        """With the pieces that it names. The snapshots are freed before the store makes its own copies."""
        grant = self._handle.spec
        held = offsets.advanced(self._recovered.own, position.moves, grant.epoch)
        snapshots = {} if self._plan.ephemeral else position.snapshots()
        remembered = processor_state.updated(self._recovered.held, snapshots, grant.epoch)
        if progress != "Reading":
            remembered = processor_state.outliving_the_run(self._plan, remembered)
        state = self._next_state(position).but(
            progress=progress,
            sources=offsets.sources_of(self._plan.stages, held, grant.epoch),
            hidden_offsets=self.load.hidden_offsets(position.moves),
            layouts=processor_state.layouts_of(self._plan, remembered),
            delivery=self._recovered.deliveries.record(ended=progress != "Reading"),
        )
        payload = Payload(stages=held, state=remembered, pending=list(pending))
        packed = pack(grant.but(state=state), payload, self._archive, roomy=self._plan.roomy)
        return packed, processor_state.piece_names(remembered)

    def _next_state(self, position: EnginePosition) -> EngineState:
        grant, start, last = self._handle.spec, self._recovered.state, self._state
        now = datetime.now(UTC)
        same_run = start.run_id == grant.run.id
        totals = start.totals + position.counted
        earlier = start.metrics if same_run else {}
        metrics = earlier | {
            name: each.added_to(earlier.get(name, {})) for name, each in position.metrics.items()
        }
        return EngineState(
            epoch=grant.epoch,
            sequence=last.sequence + 1,
            time=now,
            instances=grant.instances,
            run_id=grant.run.id,
            records=(start.records if same_run else Records()) + position.counted,
            totals=totals,
            stages=self._meter.read(position.tally, start.stages if same_run else {}, now),
            metrics={name: values for name, values in metrics.items() if values},
            last_error=position.tally.last_error or last.last_error,
            history=extended_history(last.history, Sample(time=now, totals=totals)),
            delivered_at=now if totals.out > last.totals.out else last.delivered_at,
            lag_seconds=position.lag_seconds,
            warnings=list(position.warnings),
            left_behind=list(position.left_behind),
            skipped=list(position.skipped),
            load=self.load.packed(position.tally.datasets, position.moves),
        )


def extended_history(history: Sequence[Sample], latest: Sample) -> list[Sample]:
    """Earlier totals, from which rates are worked out. Samples that their neighbours make redundant go."""
    if history and history[-1].totals == latest.totals:
        return list(history)
    samples = [*history, latest]
    kept: list[Sample] = []
    for sample, following in pairwise(samples):
        age = latest.time - following.time
        if age < _OLDEST and not (kept and following.time - kept[-1].time <= age * _RESOLUTION):
            kept.append(sample)
    return [*kept, latest]
