"""How far the Job is with a table, as far as its state folder and the source tell. Nothing is written."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from headrace.api.checkpoint import CheckpointSpec, Run
from headrace.api.cron import latest_tick, next_tick
from headrace.api.job import Job
from headrace.api.model import Json, seconds
from headrace.backends.embedded.checkpoints import SqliteCheckpoints
from headrace.backends.embedded.state import is_up
from headrace.engines.checkpoint.offsets import newest
from headrace.engines.checkpoint.payload import unpack
from headrace.engines.checkpoint.store import load_all
from headrace.operations.verify.replicas import Replica
from headrace.stages.database.comparing import LogReading
from headrace.stages.database.read.bookmark import Bookmark

_SPARE_SECONDS = 3
_LONGEST_REST = timedelta(days=32)


class StoredState:
    def __init__(self, job: Job, folder: Path | None) -> None:
        """`folder` has a state, or is None."""
        self._folder = folder
        self._store = folder and SqliteCheckpoints(folder, job.metadata.namespace, job.name)

    def specs(self) -> list[CheckpointSpec]:
        return [each.spec for each in load_all(self._store.load)] if self._store else []

    def is_in_use(self) -> bool:
        return bool(self._folder and is_up(self._folder))

    def finished_run(self) -> Run | None:
        specs = self.specs()
        return specs[0].run if specs and _is_done(specs) else None


@dataclass(frozen=True)
class CatchUp:
    # Whether it has published all that was in the source at the first look. None if that cannot be known.
    has_caught_up: bool | None
    is_running: bool
    # It will read the table again by itself; and it has, whenever it was to.
    is_scheduled: bool
    is_on_time: bool


class Progress:
    def __init__(self, job: Job, state: StoredState, replica: Replica) -> None:
        self._job = job
        self._state = state
        self._replica = replica
        self._since = datetime.now(UTC)
        self._log_end: Json = None
        # The sequence number of each Checkpoint when the offsets were first seen to be far enough.
        self._passed_at: dict[int, int] = {}
        # From before the first look, so that the target has all that they cover.
        specs = state.specs()
        schedule = job.spec.schedule
        tick = schedule and not specs and latest_tick(schedule, self._since - _LONGEST_REST, self._since)
        self.run_began = specs[0].run.started_at if specs else tick or None
        stored = (self._splits(specs) or {}).get(replica.name)
        is_incremental = replica.entry.method == "Incremental"
        self.bookmark = Bookmark.model_validate(stored) if stored and is_incremental else None

    @property
    def patience(self) -> float:
        """How long a running Job that keeps up can take to deliver a change."""
        read = self._replica.read
        polls = 0 if self._replica.entry.method == "LogBased" else seconds(read.poll_interval)
        return 2 * (seconds(self._job.spec.checkpoint_interval) + polls) + _SPARE_SECONDS

    def note_first_look(self) -> None:
        self._since = datetime.now(UTC)
        if self._replica.entry.method == "LogBased":
            self._log_end = self._replica.source.log_end()

    def catch_up(self) -> CatchUp:
        replica, specs, job = self._replica, self._state.specs(), self._job.spec
        method, splits = replica.entry.method, self._splits(specs)
        log = replica.source.log_reading(self._log_end, splits) if method == "LogBased" else LogReading()
        loaded = (splits or {}).get(replica.name, {}).get("loadedAt") if method == "FullTable" else None
        follows = replica.read.follow and (method != "FullTable" or bool(specs and not loaded))
        is_mid_run = bool(specs) and not replica.read.follow and not _is_done(specs)
        is_alive = self._state.is_in_use() if specs else log.is_active is not False
        is_running = bool(log.is_active) or (is_alive and (follows or is_mid_run))
        is_read_since = (_is_done(specs) and specs[0].run.started_at > self._since) or (
            loaded is not None and loaded > self._since.timestamp()
        )
        has_passed = True if is_read_since else False if is_mid_run and is_running else log.has_passed
        reloads = method == "FullTable" and replica.read.follow and replica.read.reload_interval
        is_scheduled = job.state == "Running" and bool(job.schedule or job.after or reloads)
        return CatchUp(
            has_caught_up=has_passed and (bool(log.is_active) or self._is_published(specs)),
            is_running=is_running,
            is_scheduled=is_scheduled,
            is_on_time=is_scheduled and not is_mid_run and not self._is_overdue(specs),
        )

    def _is_published(self, specs: list[CheckpointSpec]) -> bool:
        """Offsets are stored before their rows are published, and the next ones only after that."""
        self._passed_at = self._passed_at or {each.instance: each.state.sequence for each in specs}
        return not any(
            each.state.has_pending and each.state.sequence == self._passed_at.get(each.instance)
            for each in specs
        )

    def _is_overdue(self, specs: list[CheckpointSpec]) -> bool:
        """It has missed two ticks."""
        if not (specs and (schedule := self._job.spec.schedule)):
            return False
        missed = next_tick(schedule, specs[0].run.started_at)
        again = missed and next_tick(schedule, missed)
        return bool(again and again < datetime.now(UTC))

    def _splits(self, specs: list[CheckpointSpec]) -> Mapping[str, Json] | None:
        """None if the offsets are unknown, as in a stateStore."""
        if not specs or any(each.state.blob for each in specs):
            return None
        stage = newest(unpack(each.state).stages for each in specs).get(self._replica.path[0].name)
        splits = stage.since(specs[0].reset.epoch).splits if stage else {}
        return {split: offset.value or {} for split, offset in splits.items()}


def _is_done(specs: list[CheckpointSpec]) -> bool:
    return bool(specs) and all(each.run_is_done for each in specs[: specs[0].instances])
