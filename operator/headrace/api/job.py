"""The Job resource."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, model_validator

from headrace.api.last_applied import with_written_nulls
from headrace.api.model import Duration, Json, Model, ObjectName, Rule, TimeLimit
from headrace.api.request import RequestStatus
from headrace.api.resource import (
    AGE_COLUMN,
    BACKFILL_LABEL,
    MESSAGE_COLUMN,
    NAME_FITS_A_LABEL,
    REPLAY_LABEL,
    PrinterColumn,
    Resource,
    Status,
)
from headrace.api.task import Task

ENGINE_CONTAINER = "engine"
Phase = Literal["Pending", "Running", "Succeeded", "Failed", "Stopped"]
# From the strongest to the weakest.
Guarantee = Literal["ExactlyOnce", "AtLeastOnce", "BestEffort"]
MAX_INSTANCES = 128


class Rollout(Model):
    """How a new version proves itself."""

    probation: Duration = Field(
        default="10m", description="How long a new version must run without a crash or a breach of an SLA."
    )
    auto_rollback: bool = Field(default=True, description="On either, go back to the last good version.")


class RolloutStatus(Model):
    """How the newest version that the Job took has fared."""

    pipeline: str = Field(description="The Pipeline whose versions these are.")
    version: int = Field(description="That version.")
    state: Literal["Probation", "Passed", "Failed", "RolledBack"] = Field(description="The verdict so far.")
    last_good: int | None = Field(default=None, description="The version to go back to.")
    since: datetime | None = Field(default=None, description="When the probation began to count.")
    cause: str | None = Field(default=None, description="Why the version failed.")
    attempt: str | None = Field(
        default=None, description="Identifies the spec with which it was rolled back."
    )


class PipelineRef(Model):
    """Which pipeline version a Job runs."""

    name: ObjectName = Field(description="A Pipeline in this namespace.")
    version: int | str | None = Field(
        default=None,
        description="A version number or digest to stay on. Left out, the Job follows the latest.",
    )


class Schedule(Model):
    """When runs start."""

    cron: str = Field(max_length=200, description="A five-field cron expression.")
    time_zone: str = Field(default="UTC", max_length=64, description="An IANA time zone.")
    concurrency_policy: Literal["Forbid", "Replace"] = Field(
        default="Forbid", description="At a tick during a run, Forbid lets the run end and Replace ends it."
    )


class Retry(Model):
    """How a failed engine is started again."""

    limit: int | None = Field(
        default=None,
        ge=0,
        description="Failures in a row that are retried, whatever their cause. "
        "By default 3 that are not an outage, or any number for a continuous Job.",
    )
    for_: Duration | None = Field(
        default=None,
        alias="for",
        description="How long an outage is retried, such as a server that is away or refuses the password. "
        "By default 1h, or without end for a continuous Job or with a limit.",
    )
    backoff: Duration = Field(default="1s", description="The first wait, doubled after each failure.")
    max_backoff: Duration = Field(default="5m", description="The longest wait.")


class PoolRef(Model):
    """A group of Jobs of which only some may run at once."""

    name: ObjectName = Field(description="The same for all Jobs of the pool, in this namespace.")
    limit: int = Field(
        ge=1, description="How many of them may run at once. If they differ, the least counts."
    )


class Turn(Model):
    """Where a Job stands in its pool."""

    name: str = Field(description="The pool.")
    waiting_since: datetime | None = Field(default=None, description="When it joined the queue, if it waits.")
    admitted_at: datetime | None = Field(default=None, description="When it got its place, if it has one.")


class StateStore(Model):
    """Where state is kept besides the Checkpoint resource."""

    connection: ObjectName = Field(description="A volume or s3 Connection.")
    path: str = Field(default="headrace-state", description="The folder within it.")


class Backfill(Model):
    """The past moment that a Job's runs stand for."""

    date: str = Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$", description="The value of ${run.date}.")
    scheduled_time: AwareDatetime = Field(description="The value of ${run.scheduledTime}.")


class JobSpec(Model):
    """What to run, and when."""

    rules = (
        Rule(
            "has(self.pipeline) != has(self.task)",
            lambda spec: (spec.pipeline is None) != (spec.task is None),
            "give exactly one of pipeline and task",
        ),
    )

    pipeline: PipelineRef | None = Field(default=None, description="The pipeline to run.")
    task: Task | None = Field(default=None, description="A program to run, in place of a pipeline.")
    state: Literal["Running", "Stopped"] = Field(default="Running", description="Stopped drains the Job.")
    parameters: dict[str, Json] = Field(default={}, description="Values for the pipeline's parameters.")
    instances: int = Field(default=1, ge=0, le=MAX_INSTANCES, description="How many engines share the input.")
    schedule: Schedule | None = Field(default=None, description="Start a run at each tick.")
    after: list[ObjectName] = Field(
        default=[], max_length=100, description="Start a run when these Jobs have succeeded, for their date."
    )
    pool: PoolRef | None = Field(default=None, description="Limits how many Jobs of a group run at once.")
    run_token: str | None = Field(default=None, max_length=253, description="Change it to run again.")
    reset_token: str | None = Field(
        default=None, max_length=253, description="Change it to forget all offsets and start over, once."
    )
    reset_tables: dict[str, str] = Field(
        default={}, description="A token for each schema.table. Change one to sync that table anew, once."
    )
    discard_offsets: list[Annotated[str, Field(max_length=128)]] = Field(
        default=[], description="Orphaned offsets to give up, each as the Stalled condition names it."
    )
    retry: Retry = Field(default=Retry(), description="Back-off and limit for failures.")
    timeout: TimeLimit | None = Field(
        default=None, description="How long one attempt at a run may take before it fails with TimedOut."
    )
    checkpoint_interval: Duration = Field(
        default="5s", description="How often output is committed and offsets are stored. At least 1s."
    )
    rollout: Rollout | None = Field(default=None, description="Puts each new version on probation.")
    state_store: StateStore | None = Field(
        default=None, description="Holds large state, and lets a rebuilt cluster resume."
    )
    backfill: Backfill | None = Field(
        default=None, description="Runs as of a past date. `headrace backfill` makes such Jobs."
    )
    pod_template: dict[str, Json] | None = Field(
        default=None, description="Merged into each engine pod. Its container is named engine."
    )

    @property
    def pipeline_name(self) -> str:
        """Empty for a task. No Pipeline or Revision has that name."""
        return self.pipeline.name if self.pipeline else ""

    @property
    def pinned_version(self) -> int | str | None:
        return self.pipeline.version if self.pipeline else None


class Records(Model):
    """Counts of records."""

    in_: int = Field(default=0, alias="in", description="Read by origins, unparsable records included.")
    out: int = Field(default=0, description="Written by destinations, other than from error lanes.")
    errors: int = Field(default=0, description="Refused by a stage, whether routed or discarded.")

    @classmethod
    def of(cls, read: int = 0, written: int = 0, errors: int = 0) -> "Records":
        return cls.model_validate({"in": read, "out": written, "errors": errors})

    def __add__(self, other: "Records") -> "Records":
        return Records.of(self.in_ + other.in_, self.out + other.out, self.errors + other.errors)


class RunSummary(Model):
    """One run of a Job."""

    id: str = Field(description="The value of ${run.id}.")
    trigger: str = Field(description="What started it.")
    phase: Phase = Field(description="How far it is.")
    version: int | None = Field(default=None, description="The pipeline version that it last ran.")
    started_at: datetime = Field(description="When it started.")
    finished_at: datetime | None = Field(default=None, description="When it ended.")
    records: Records = Field(default=Records(), description="Its committed counts.")
    message: str | None = Field(default=None, description="Why it failed or stopped.")
    resumes: int | None = Field(default=None, description="How often it was resumed after it failed.")
    resumed_at: datetime | None = Field(default=None, description="When that last happened.")


class Failure(Model):
    """The latest failure of one instance."""

    instance: int = Field(description="Counts from 0.")
    epoch: int = Field(description="The epoch of the engine that failed.")
    run_id: str = Field(description="The run that it failed in.")
    attempt: str = Field(description="Identifies the spec and version. When they change, the count restarts.")
    count: int = Field(description="Failures in a row.")
    outages: int | None = Field(default=None, description="How many of those were an outage.")
    since: datetime | None = Field(default=None, description="When the first of them happened.")
    secrets: str | None = Field(
        default=None, description="Identifies the versions of the Job's Secrets. A change resumes the run."
    )
    records_in: int = Field(description="What the instance had committed. Committing more ends the row.")
    reason: str = Field(description="The cause, as one CamelCase word.")
    stage: str | None = Field(default=None, description="The stage that failed, if one did.")
    message: str = Field(default="", description="The cause, for people.")
    external: bool | None = Field(default=None, description="The cause lies outside the pipeline version.")
    retry_at: datetime | None = Field(default=None, description="When it starts again, unless it will not.")


class ScheduleStatus(Model):
    """Where the schedule stands."""

    expression: str = Field(description="The cron expression and time zone in force.")
    since: datetime = Field(description="When they were set. Earlier ticks start no run.")
    next_tick: datetime | None = Field(default=None, description="The next tick.")


class Port(Model):
    """A port that the engines listen on."""

    port: int = Field(description="Its number, which is the same on the Service.")
    protocol: Literal["TCP", "UDP"] = Field(default="TCP", description="Its protocol.")


class ServiceStatus(Model):
    """The Service in front of the engines. Outside a cluster there is none, and the ports are local."""

    name: str = Field(description="Its name.")
    ports: list[Port] = Field(description="Its ports.")


class JobStatus(Status):
    """How the Job is doing."""

    phase: Phase = Field(default="Pending", description="The state of the current or latest run.")
    version: int | None = Field(default=None, description="The pipeline version that runs, or last ran.")
    records: Records = Field(default=Records(), description="Committed totals over all runs.")
    guarantee: Guarantee | None = Field(default=None, description="That of the weakest stage.")
    instances: int = Field(default=0, description="How many engines are alive.")
    selector: str | None = Field(default=None, description="Selects the engine pods, for autoscalers.")
    service: ServiceStatus | None = Field(default=None, description="Where senders reach a Job that listens.")
    runs: list[RunSummary] = Field(default=[], description="Recent runs, newest first.")
    failures: list[Failure] = Field(default=[], description="Instances that failed and have not recovered.")
    requests: list[RequestStatus] = Field(default=[], description="What has become of requests for repairs.")
    warnings: list[str] = Field(default=[], description="What the run noticed that is not an error.")
    drained: bool | None = Field(
        default=None, description="Once stopped: whether its engines committed all that they had read."
    )
    schedule: ScheduleStatus | None = Field(default=None, description="Where the schedule stands.")
    pool: Turn | None = Field(
        default=None, description="Where it stands in its pool, while it waits or runs."
    )
    rollout: RolloutStatus | None = Field(default=None, description="How the newest version has fared.")
    restart_hash: str | None = Field(default=None, description="Identifies what the engines last ran.")
    secrets: str | None = Field(
        default=None, description="Identifies the versions of the Secrets that the engines started with."
    )
    accepted: list[str] = Field(
        default=[],
        description="The digests of the versions that it has taken, oldest first. "
        "Going back to one is a rollback, which is held up only if it unmasks a column.",
    )
    accepted_parameters: dict[str, Json] | None = Field(
        default=None, description="The parameters that it has taken, with which new ones are compared."
    )
    initial_tokens: list[str] | None = Field(
        default=None, description="Until the first run: the runToken and resetToken that the Job began with."
    )


class Job(Resource):
    """Runs one pipeline version with parameters, as engine pods, or runs a task."""

    plural = "jobs"
    short_name = "hjob"
    columns = (
        PrinterColumn("Pipeline", ".spec.pipeline.name"),
        PrinterColumn("Version", ".status.version", "integer"),
        PrinterColumn("Phase", ".status.phase"),
        PrinterColumn("In", ".status.records.in", "integer"),
        PrinterColumn("Out", ".status.records.out", "integer"),
        PrinterColumn("Errors", ".status.records.errors", "integer"),
        PrinterColumn("Guarantee", ".status.guarantee", wide=True),
        MESSAGE_COLUMN._replace(wide=True),
        AGE_COLUMN,
    )
    rules = (NAME_FITS_A_LABEL,)

    kind: Literal["Job"] = "Job"
    spec: JobSpec
    status: JobStatus = JobStatus()

    @model_validator(mode="before")
    @classmethod
    def _with_removed_defaults(cls, body: Json) -> Json:
        return with_written_nulls(body, "podTemplate")

    def as_accepted(self) -> "Job":
        """With the parameters that it runs with, which are earlier ones while new ones are held up."""
        taken = self.status.accepted_parameters
        return (
            self if taken in (None, self.spec.parameters) else self.but(spec=self.spec.but(parameters=taken))
        )

    def references(self) -> list[tuple[str, str]]:
        named = (("Pipeline", self.spec.pipeline), ("Pool", self.spec.pool))
        return [(kind, each.name) for kind, each in named if each]

    @property
    def parent(self) -> str | None:
        """The Job that this one is a backfill or a replay of."""
        return self.metadata.labels.get(BACKFILL_LABEL) or self.metadata.labels.get(REPLAY_LABEL)
