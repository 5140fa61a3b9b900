"""The engine's CheckpointStore on a state folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace.api.checkpoint import Checkpoint, CheckpointSpec, checkpoint_name
from headrace.api.resource import Key
from headrace.backends.embedded import writes
from headrace.backends.embedded.database import Database
from headrace.control import ports
from headrace.control.ports import Body
from headrace.engines.checkpoint.store import ConflictError, UnavailableError


class SqliteCheckpoints:
    """Any thread may call it. Each method, the constructor too, may raise UnavailableError."""

    def __init__(self, state_dir: Path, namespace: str, job: str) -> None:
        self._namespace = namespace
        self._job = job
        with _in_the_engines_terms():
            self._database = Database(state_dir)

    def load(self, instance: int) -> Checkpoint | None:
        with _in_the_engines_terms():
            body = self._database.get(
                Key("Checkpoint", self._namespace, checkpoint_name(self._job, instance))
            )
        return Checkpoint.model_validate(body) if body else None

    def of_all_jobs(self) -> list[CheckpointSpec]:
        """In the namespace."""
        with _in_the_engines_terms():
            bodies = self._database.all("Checkpoint", self._namespace)
        return [CheckpointSpec.model_validate(each["spec"]) for each in bodies]

    def swap(self, checkpoint: Checkpoint) -> Checkpoint:
        return self._write(checkpoint, writes.replaced)

    def create(self, checkpoint: Checkpoint) -> Checkpoint:
        """For a run without an operator. A ConflictError if it exists."""
        return self._write(checkpoint, writes.created)

    def _write(self, checkpoint: Checkpoint, write: Callable[[Body | None, Body], Body]) -> Checkpoint:
        with _in_the_engines_terms():
            stored = self._database.update(checkpoint.key, lambda current: write(current, checkpoint.dump()))
        return Checkpoint.model_validate(stored)


@contextmanager
def _in_the_engines_terms() -> Iterator[None]:
    try:
        yield
    except ports.ConflictError as error:
        raise ConflictError(str(error)) from None
    except ports.StoreError as error:
        raise UnavailableError(str(error)) from None
