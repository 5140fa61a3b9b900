"""The engine's port to its Job's Checkpoint resources."""

from collections.abc import Callable
from typing import Protocol

from headrace.api.checkpoint import Checkpoint


class ConflictError(Exception):
    """The Checkpoint changed since it was read, or is gone. The swap did not happen."""


class UnavailableError(Exception):
    """The store did not answer. A swap may or may not have happened."""


class CheckpointStore(Protocol):
    def load(self, instance: int) -> Checkpoint | None:
        """The Job's Checkpoint for an instance, never from a cache. They are numbered without gaps."""

    def swap(self, checkpoint: Checkpoint) -> Checkpoint:
        """Stores the spec if the resourceVersion is still the same, and returns what is now stored."""


def load_all(load: Callable[[int], Checkpoint | None]) -> list[Checkpoint]:
    checkpoints: list[Checkpoint] = []
    while checkpoint := load(len(checkpoints)):
        checkpoints.append(checkpoint)
    return checkpoints
