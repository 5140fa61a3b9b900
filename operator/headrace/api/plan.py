"""What the operator hands an engine, and what the engine reports when it ends."""

from collections.abc import Container
from typing import Literal, NamedTuple

from headrace.api.checkpoint import Run
from headrace.api.connection import ConnectionSpec, SecretKeyRef
from headrace.api.job import Guarantee, Port, StateStore
from headrace.api.model import Json, Model
from headrace.api.pipeline import Batching, OnError

PLAN_FORMAT_VERSION = 2
TAIL_PORT = 17117
# Set where an engine stands behind a Service, and so must listen on more than loopback.
EXPOSED_VARIABLE = "HEADRACE_EXPOSED"
# Where an engine serves /metrics, as [HOST]:PORT. Without it, it serves none.
METRICS_VARIABLE = "HEADRACE_METRICS_ADDRESS"
MAIN = ""
ERRORS = "errors"
EVENTS = "events"
# In `PlannedStage.redact`.
EVERY_FIELD = "*"
# What the end of a run does to windows and joins. Forget: it emits them, and the next run starts afresh.
# Close: it emits them, and later runs refuse a record that would change them. StayOpen: nothing.
AtEnd = Literal["Forget", "Close", "StayOpen"]
# Begins the source of an origin that names none, and is known only by a digest of its options.
BY_OPTIONS = "the source with the options "
# Begins the state layout of a processor that names none, in the same way.
LAYOUT_BY_OPTIONS = "the stage with the options "
# Ends a source, before a digest of the options that choose its records.
CHOSEN_BY = ", with the request "


def is_same_source(stored: Json, present: str | None) -> bool:
    """Release 0.1.0 stored an empty source for an origin that names none, and none with a request."""
    if stored == present or (stored == "" and (present or "").startswith(BY_OPTIONS)):
        return True
    return present is not None and CHOSEN_BY in present and stored == present.rpartition(CHOSEN_BY)[0]


class Lane(NamedTuple):
    stage: str
    name: str = MAIN

    @property
    def carries_data(self) -> bool:
        """As opposed to records about the data."""
        return self.name not in (ERRORS, EVENTS)

    def __str__(self) -> str:
        return f"{self.stage}.{self.name}" if self.name else self.stage


class PlannedStage(Model):
    """A stage with nothing left to resolve. In its SQL, `${name}` has become `getvariable('name')`."""

    name: str
    type: str
    config: dict[str, Json] = {}
    inputs: list[Lane] = []
    on_error: OnError = "Fail"
    required_fields: list[str] = []
    preconditions: list[str] = []
    run_if: str | None = None
    # Fields to leave out of this stage's error records, because a mask covers them further on.
    redact: list[str] = []
    # What masks cover, whatever errorRecords says. `headrace tail` leaves it out.
    covered: list[str] = []
    # The masks that each field has been through. Error records note them, for a replay to compare.
    masks: dict[str, list[str]] = {}
    # Hidden fields that a folder's name may give. It makes fields from `_hr_source` without their values,
    hidden_folders: list[str] = []
    # but for these, which are hidden in turn.
    sees_folders: list[str] = []
    # For an origin: what its offsets refer to. It is the same in every run.
    source: str | None = None
    renamed_from: str | None = None
    # Changes with its type and options, but not from run to run.
    digest: str = ""
    # For a processor with state: what that depends on, the number of instances included.
    state_layout: str | None = None
    # An origin above it reads everything in each run, so what it remembers holds for one run only.
    state_ends_with_run: bool = False
    # For an origin: a stage below it goes by time.
    is_timed: bool = False
    at_end: AtEnd = "Forget"
    # A value of the run, such as its date, stands in its options.
    is_dated: bool = False

    def takes_offsets_of(self, source: Json) -> bool:
        """An origin without a source reads everything in each run, as it was told to."""
        return self.source is None or is_same_source(source, self.source)

    def takes_state_of(self, layout: Json) -> bool:
        """Release 0.1.0 stored no layout for a processor that names none."""
        is_unnamed = (self.state_layout or "").startswith(LAYOUT_BY_OPTIONS)
        return layout == self.state_layout or (layout is None and is_unnamed)

    def name_among(self, stored: Container[str]) -> str:
        """The name under which something is stored for it."""
        if self.renamed_from and self.renamed_from in stored and self.name not in stored:
            return self.renamed_from
        return self.name


class PlannedTask(Model):
    """A task with nothing left to resolve but what only its launcher knows."""

    image: str
    command: list[str]
    # Its variables, by name: those with a text, with the value of a Secret's key, and with a claim's folder.
    env: dict[str, str]
    secrets: dict[str, SecretKeyRef]
    claims: dict[str, str]


class Plan(Model):
    """One pipeline version with one Job's parameters and Connections, or its task, for one run."""

    namespace: str = "default"
    job: str
    # The Job that this one is a backfill or a replay of.
    parent_job: str | None = None
    pipeline: str
    version: int | None = None
    # Each stage comes after all that it reads.
    stages: list[PlannedStage]
    # The values that SQL reads through getvariable, run.id and its kin included.
    parameters: dict[str, Json] = {}
    # The parameters whose values a run's history may show.
    shown_parameters: list[str] = []
    connections: dict[str, ConnectionSpec] = {}
    optional_fields: list[str] = []
    batch: Batching = Batching()
    checkpoint_interval: str = "5s"
    state_store: StateStore | None = None
    discard_offsets: list[str] = []
    reset_tables: dict[str, str] = {}
    # No later engine will have its offsets, as under `headrace run` without a state folder.
    ephemeral: bool = False
    # For a preview: each origin ends after this many records, and is never acknowledged.
    sample: int | None = None
    # For a preview or a test, whose few records may lack a field that real ones have.
    is_trial: bool = False
    # Its Checkpoints are on a local disk and may have any size, as under `headrace run`.
    roomy: bool = False
    guarantee: Guarantee = "ExactlyOnce"
    continuous: bool = False
    ports: list[Port] = []
    # In place of a pipeline and stages.
    task: PlannedTask | None = None

    @property
    def subject(self) -> str:
        """What runs, for a message."""
        return "the task" if self.task else f"version {self.version}"

    @property
    def job_parameters(self) -> dict[str, Json]:
        return {name: value for name, value in self.parameters.items() if not name.startswith("run.")}

    @property
    def hidden_values(self) -> list[Json]:
        return [value for name, value in self.job_parameters.items() if name not in self.shown_parameters]

    @property
    def owner(self) -> str:
        """To whom the output belongs."""
        return f"{self.namespace}/{self.parent_job or self.job}"


class Launch(Model):
    """All that one engine is told."""

    format_version: int = PLAN_FORMAT_VERSION
    plan: Plan
    run: Run
    instance: int = 0
    instances: int = 1
    epoch: int


class TailRequest(Model):
    lane: Lane
    where: str | None = None
    # Outside a pod, other users share the loopback interface, so an engine asks for one.
    token: str = ""


class Report(Model):
    """How an engine ended. It fits a pod's termination message.

    Succeeded: its share of the run is committed.
    Drained: it was asked to stop, and committed all that it had read.
    Abandoned: it was asked to stop where it cannot checkpoint, and dropped what it had not committed.
    Fenced: its epoch was taken away.
    Restored: it filled an empty Checkpoint from the stateStore; the operator must decide anew.
    Failed: `retryable` says whether starting it again unchanged can help.
    """

    outcome: Literal["Succeeded", "Drained", "Abandoned", "Fenced", "Restored", "Failed"]
    reason: str | None = None
    stage: str | None = None
    message: str = ""
    retryable: bool = True

    @classmethod
    def timed_out(cls, timeout: str, detail: str = "") -> "Report":
        message = f"it did not end within its timeout of {timeout}{f': {detail}' if detail else ''}"
        return cls(outcome="Failed", reason="TimedOut", message=message, retryable=False)
