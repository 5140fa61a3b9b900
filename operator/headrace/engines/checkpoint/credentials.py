"""Keeps credentials that rotate in the Job's first Checkpoint, for all its instances.

They stand beside the state and not in it: each is written at once, and no reset or failure takes it back.
"""

from collections.abc import Sequence

from headrace.api.checkpoint import Checkpoint, StoredCredential
from headrace.api.errors import StageError
from headrace.engines.checkpoint.handle import CheckpointHandle, patiently
from headrace.engines.checkpoint.store import CheckpointStore, ConflictError


class CheckpointCredentials:
    def __init__(self, store: CheckpointStore, handle: CheckpointHandle) -> None:
        self._store = store
        self._handle = handle
        self.instance, self.epoch = handle.spec.instance, handle.spec.epoch

    def load(self) -> Sequence[StoredCredential]:
        return self._first().spec.credentials or []

    def swap(
        self, before: Sequence[StoredCredential], after: Sequence[StoredCredential], *, needs_grant: bool
    ) -> bool:
        if needs_grant and not self._handle.is_granted():
            raise _unavailable("its Checkpoint cannot be reached, or is no longer this engine's")
        while (stored := (first := self._first()).spec.credentials or []) == before:
            changed = first.but(spec=first.spec.but(credentials=list(after)))
            try:
                written = patiently(lambda: self._store.swap(changed))  # noqa: B023
            except ConflictError:
                continue
            if written.spec.credentials != after:
                raise _unavailable("the Checkpoint's CRD is older than this release, and has no place for it")
            return True
        # A try whose answer was lost may have arrived.
        return stored == after

    def _first(self) -> Checkpoint:
        if (checkpoint := patiently(lambda: self._store.load(0))) is None:
            raise _unavailable("the Job's Checkpoint is gone")
        return checkpoint


def _unavailable(why: str) -> StageError:
    return StageError(f"cannot store a refresh token: {why}", reason="CheckpointUnavailable", retryable=True)
