"""The engine's hold on its Checkpoint: it stores states for as long as its epoch is the granted one."""

import time
from collections.abc import Callable
from typing import TypeVar

import structlog

from headrace.api.backoff import backoffs
from headrace.api.checkpoint import FORMAT_VERSION, Checkpoint, CheckpointSpec, EngineState
from headrace.api.errors import StageError
from headrace.engines.checkpoint.store import CheckpointStore, ConflictError, UnavailableError, load_all

log = structlog.get_logger(__name__)
T = TypeVar("T")

# Meanwhile the origins are held up, and nothing is published.
_OUTAGE_SECONDS = 600


class FencedError(Exception):
    """The epoch was taken away."""


class CheckpointHandle:
    def __init__(self, store: CheckpointStore, instance: int, epoch: int) -> None:
        self._store = store
        self._instance = instance
        self._epoch = epoch
        checkpoint = self._load(instance)
        self._uid = checkpoint.metadata.uid if checkpoint else None
        self._current = self._granted(checkpoint)

    @property
    def spec(self) -> CheckpointSpec:
        return self._current.spec

    def load_all(self) -> list[Checkpoint]:
        return load_all(self._load)

    def confirm(self) -> None:
        """Raises FencedError if the epoch is known to be gone. An outage proves nothing."""
        try:
            self._current = self._granted(self._store.load(self._instance))
        except UnavailableError:
            return

    def is_granted(self) -> bool:
        """Whether the epoch is known to be still its own."""
        try:
            self._granted(self._store.load(self._instance))
        except (UnavailableError, FencedError):
            return False
        return True

    def store(self, state: EngineState) -> None:
        patiently(lambda: self._store_once(state))

    def _store_once(self, state: EngineState) -> None:
        while (self.spec.state.epoch, self.spec.state.sequence) != (state.epoch, state.sequence):
            try:
                spec = self.spec.but(state=state, format_version=FORMAT_VERSION)
                self._current = self._store.swap(self._current.but(spec=spec))
            except ConflictError:
                # Perhaps only a label changed, or an earlier try whose answer was lost did arrive.
                self._current = self._granted(self._store.load(self._instance))

    def amend(self, other: Checkpoint, spec: CheckpointSpec) -> bool:
        """Writes another Checkpoint of the Job, unless someone has changed it since it was loaded."""
        try:
            patiently(lambda: self._store.swap(other.but(spec=spec.but(format_version=FORMAT_VERSION))))
        except ConflictError:
            return False
        return True

    def _load(self, instance: int) -> Checkpoint | None:
        checkpoint = patiently(lambda: self._store.load(instance))
        if checkpoint and checkpoint.spec.format_version > FORMAT_VERSION:
            raise newer_format(f"the Checkpoint {checkpoint.name}", checkpoint.spec.format_version)
        return checkpoint

    def _granted(self, checkpoint: Checkpoint | None) -> Checkpoint:
        # After a wipe, a new Checkpoint could come to have the same epoch; its UID tells it apart.
        if checkpoint is None or (checkpoint.metadata.uid, checkpoint.spec.epoch) != (self._uid, self._epoch):
            raise FencedError
        return checkpoint


def newer_format(what: str, version: int) -> StageError:
    return StageError(f"{what} has format {version}, which takes a newer Headrace", reason="NewerFormat")


def patiently(action: Callable[[], T]) -> T:
    deadline = time.monotonic() + _OUTAGE_SECONDS
    pauses = backoffs(0.05, 3)
    while True:
        try:
            return action()
        except UnavailableError as error:
            if time.monotonic() > deadline:
                raise StageError(
                    f"the Checkpoint cannot be reached: {error}",
                    reason="CheckpointUnavailable",
                    retryable=True,
                ) from None
            log.warning("waiting for the checkpoint store", cause=str(error))
        time.sleep(next(pauses))
