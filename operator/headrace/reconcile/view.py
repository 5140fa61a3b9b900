"""What a reconciler may look at: one namespace, from memory.

The control loop notes what a pass looked at, and runs it again when any of that changes. So a
reconciler declares no dependencies, and a missing reference clears by itself.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol, TypeVar

from headrace.api.plan import Report
from headrace.api.resource import Resource

R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class Engine:
    """A pod or a child process, as far as a reconciler cares."""

    name: str
    job: str
    job_uid: str
    instance: int
    epoch: int
    run_id: str
    version: int | None
    restart_hash: str
    # Lost: on a node that has not answered for a minute. It may still be running.
    state: Literal["Starting", "Running", "Ended", "Lost"]
    created_at: datetime
    # Since when it has been asked to stop.
    stopping_since: datetime | None = None
    ended_at: datetime | None = None
    # How it says that it ended. One that was killed has no report.
    report: Report | None = None
    # What the back end knows, such as OutOfMemory, Killed, ImagePull or Unschedulable.
    reason: str | None = None
    message: str = ""
    # It runs a task, so its report is made from its exit code.
    is_task: bool = False


class ResourceReader(Protocol):
    """The part of a View that a command can supply too."""

    def get(self, kind: type[R], name: str) -> R | None: ...

    def all(self, kind: type[R]) -> list[R]:
        """Sorted by name. The pass then depends on every resource of the kind."""

    def labelled(self, kind: type[R], label: str, value: str) -> list[R]:
        """Sorted by name, from an index."""


class View(ResourceReader, Protocol):
    def peek(self, kind: type[R], name: str) -> R | None:
        """As `get`, but a change of the resource does not ask for another pass."""

    def referring(self, kind: type[R], to: type[Resource], name: str) -> list[R]:
        """The resources whose `references()` name this one. Sorted by name, from an index."""

    def engines(self, job: str) -> list[Engine]:
        """The engines under this Job name, an earlier Job's included."""

    def secret_keys(self, name: str) -> frozenset[str] | None:
        """The keys of a Secret, or None if there is none. Secrets are not watched: ask again later."""

    def secret_version(self, name: str) -> str | None:
        """Changes when the Secret does, and tells nothing of its values. Not watched either."""

    def has_claim(self, name: str) -> bool:
        """Whether a PersistentVolumeClaim exists. Not watched either."""
