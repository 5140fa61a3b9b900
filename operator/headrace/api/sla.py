"""The DataSLA resource."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from headrace.api.model import Duration, Model, ObjectName, Rule
from headrace.api.resource import AGE_COLUMN, GROUP, MESSAGE_COLUMN, PrinterColumn, Resource, Status
from headrace.api.wording import timestamp

ACKNOWLEDGED_ANNOTATION = f"{GROUP}/acknowledged"

Metric = Literal["ThroughputRate", "ErrorRate", "ErrorRatio", "Freshness", "Lag", "RunDuration"]
# The others count records, and a task tells of none.
TASK_METRICS: tuple[Metric, ...] = ("Freshness", "RunDuration")
SlaState = Literal["Met", "Breached", "NoData", "Inactive"]


class Recipient(Model):
    """Who hears of a breach."""

    list_key = "connection"

    connection: ObjectName = Field(description="An http Connection.")
    format: Literal["JSON", "Slack", "Alertmanager"] = Field(default="JSON", description="What is posted.")
    labels: dict[str, str] = Field(default={}, description="Sent along for routing, except to Slack.")


class DataSLASpec(Model):
    """The bound."""

    rules = (
        Rule(
            "has(self.job) || has(self.topology)",
            lambda spec: spec.job is not None or spec.topology is not None,
            "give job, topology or both",
        ),
        Rule(
            "has(self.min) || has(self.max)",
            lambda spec: spec.min is not None or spec.max is not None,
            "give min or max",
        ),
        Rule(
            "!has(self.min) || !has(self.max) || self.min <= self.max",
            lambda spec: spec.min is None or spec.max is None or spec.min <= spec.max,
            "min is above max",
        ),
    )

    job: ObjectName | None = Field(default=None, description="The Job to measure.")
    topology: ObjectName | None = Field(
        default=None, description="The Topology to measure or, with job, in which to find cause and impact."
    )
    metric: Metric = Field(description="What to measure.")
    min: float | None = Field(default=None, description="A value below this is a breach.")
    max: float | None = Field(default=None, description="A value above this is a breach.")
    window: Duration = Field(default="5m", description="The time over which rates and ratios are taken.")
    for_: Duration = Field(default="0s", alias="for", description="How long the bound may be exceeded.")
    enabled: bool = Field(default=True, description="False makes the SLA Inactive.")
    alert_text: str | None = Field(default=None, max_length=2000, description="Sent with each notification.")
    notify: list[Recipient] = Field(
        default=[], max_length=10, description="Who hears of a breach and of the recovery."
    )


class Delivery(Model):
    """One alert on its way to one recipient."""

    connection: str = Field(description="The recipient.")
    state: Literal["Pending", "Delivered", "Failed"] = Field(default="Pending", description="How far it is.")
    attempts: int = Field(default=0, description="How often it has been tried.")
    retry_at: datetime | None = Field(default=None, description="When it is tried again.")
    error: str | None = Field(default=None, description="Why the last attempt failed.")


class Alert(Model):
    """A breach or its end, as the recipients are told."""

    id: str = Field(description="The same in each attempt, and sent as Idempotency-Key.")
    state: SlaState = Field(description="Breached, or the state that ended the breach.")
    time: datetime = Field(description="When the state changed.")
    breached_at: datetime = Field(description="When the breach began.")
    summary: str = Field(description="What happened, for people.")
    value: float | None = Field(default=None, description="The value then.")
    cause: str | None = Field(default=None, description="The cause then.")
    impact: list[str] = Field(default=[], description="The impact then.")
    deliveries: list[Delivery] = Field(default=[], description="One for each recipient.")


class Pause(Model):
    """A measured Job was stopped on purpose. After that it gets the time to catch up."""

    job: str = Field(description="The Job.")
    ended_at: datetime | None = Field(default=None, description="When it was started again.")


class DataSLAStatus(Status):
    """Whether the bound holds."""

    state: SlaState | None = Field(default=None, description="The verdict.")
    value: float | None = Field(default=None, description="The measure at measuredAt. Times are in seconds.")
    measured_at: datetime | None = Field(default=None, description="When value was last rewritten.")
    job: str | None = Field(
        default=None, description="The Job that has this value: of a Topology, the worst."
    )
    exceeded_since: datetime | None = Field(default=None, description="Since when it is beyond the bound.")
    breached_at: datetime | None = Field(default=None, description="When the present breach began.")
    acknowledged: bool | None = Field(default=None, description="Whether someone has taken on that breach.")
    cause: str | None = Field(default=None, description="The id of the furthest upstream unhealthy Job.")
    cause_message: str | None = Field(default=None, description="What is wrong with that Job.")
    impact: list[str] = Field(default=[], description="The Jobs and Systems downstream of it, nearest first.")
    alerts: list[Alert] = Field(default=[], description="The latest alerts, oldest first.")
    pauses: list[Pause] = Field(default=[], description="Stops that still excuse a Job.")

    @property
    def breach(self) -> str | None:
        """Names the present breach. The annotation headrace.dev/acknowledged holds it to acknowledge it."""
        return timestamp(self.breached_at) if self.breached_at else None


class DataSLA(Resource):
    """A bound on a measure of a Job or a Topology, and who hears of a breach."""

    plural = "dataslas"
    short_name = "hsla"
    columns = (
        PrinterColumn("Metric", ".spec.metric"),
        PrinterColumn("State", ".status.state"),
        PrinterColumn("Value", ".status.value", "number"),
        PrinterColumn("Cause", ".status.cause"),
        PrinterColumn("Acknowledged", ".status.acknowledged", "boolean", wide=True),
        MESSAGE_COLUMN._replace(wide=True),
        AGE_COLUMN,
    )

    kind: Literal["DataSLA"] = "DataSLA"
    spec: DataSLASpec
    status: DataSLAStatus = DataSLAStatus()

    def references(self) -> list[tuple[str, str]]:
        named = {"Job": self.spec.job, "Topology": self.spec.topology}
        return [(kind, name) for kind, name in named.items() if name]


def unfit_for_task(spec: DataSLASpec) -> str | None:
    """Why this SLA cannot measure its Job, given that the Job runs a task."""
    if spec.metric in TASK_METRICS:
        return None
    return f"the Job '{spec.job}' runs a task, which has no {spec.metric}: use {' or '.join(TASK_METRICS)}"
