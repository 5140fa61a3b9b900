"""What a reconciler wants done.

The control loop makes the changes in order and gives up at the first that fails, so a later change
may rely on an earlier one. It then writes the status, if that differs, and only then the Events.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from headrace.api.history import RunRecord, Series
from headrace.api.job import Job
from headrace.api.plan import Launch
from headrace.api.resource import Resource, Status
from headrace.reconcile.view import Engine


@dataclass(frozen=True)
class Create:
    """Fails if the resource exists."""

    resource: Resource


@dataclass(frozen=True)
class Replace:
    """Writes the spec. Fails unless the resourceVersion is still the same."""

    resource: Resource


@dataclass(frozen=True)
class Annotate:
    """Sets these annotations, or removes those that are None, and leaves all else alone."""

    resource: Resource
    annotations: Mapping[str, str | None]


@dataclass(frozen=True)
class Delete:
    """Deletes the resource with this UID, if it is still there."""

    resource: Resource


@dataclass(frozen=True)
class StartEngine:
    """Starts the engine named by the Job's UID, the instance and the epoch, unless it exists."""

    job: Job
    launch: Launch
    restart_hash: str
    # The names of all the Job's Checkpoints: the only ones that its engines may touch.
    checkpoints: tuple[str, ...]


@dataclass(frozen=True)
class StopEngine:
    """Asks an engine to drain, and kills it after the grace. It is then seen as Ended, or is gone."""

    engine: Engine
    # None leaves it the grace that it was started with, which a podTemplate may have set.
    grace_seconds: int | None = None


@dataclass(frozen=True)
class RemoveEngine:
    """Removes an engine and its log at once, without waiting for it."""

    engine: Engine


Change = Create | Replace | Annotate | Delete | StartEngine | StopEngine | RemoveEngine


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class RunNews:
    """Runs to store in a Job's history, before the changes are made. If that fails, they still are."""

    owner: Job
    series: Series
    records: Sequence[RunRecord]


@dataclass(frozen=True)
class Outcome:
    status: Status
    changes: Sequence[Change] = ()
    events: Sequence[Event] = ()
    # When to run again even if nothing changes.
    wake_at: datetime | None = None
    history: RunNews | None = None
