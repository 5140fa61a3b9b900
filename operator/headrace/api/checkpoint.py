"""The Checkpoint resource.

The operator writes the grant (who may write, for which run) and the engine writes `state`. Both
are in `spec`, so that one compare-and-swap covers them: an engine whose epoch was taken away can
store nothing.
"""

from datetime import datetime
from typing import Literal

from pydantic import Field

from headrace.api.job import Backfill, Records
from headrace.api.model import Json, Model, digest
from headrace.api.resource import AGE_COLUMN, PrinterColumn, Resource

# An engine raises a Checkpoint to this when it stores state there. The operator never does, so an engine of
# the release before runs on through an upgrade.
FORMAT_VERSION = 2
# More would take room that the offsets need.
MAX_COUNTED_STAGES = 200
_SPENT_TOKENS_KEPT = 200
Progress = Literal["Reading", "Committing", "Done"]


def checkpoint_name(job: str, instance: int) -> str:
    return f"{job}-{instance}"


def spend(token: str | None, spent: list[str]) -> list[str]:
    """Tokens are remembered, by a digest, so that a revert which brings one back starts nothing."""
    is_known = not token or was_spent(token, spent)
    return spent if is_known else [*spent, digest(token)[-10:]][-_SPENT_TOKENS_KEPT:]


def was_spent(token: str, spent: list[str]) -> bool:
    return digest(token)[-10:] in spent


class RootRun(Model):
    """A run of a Job that has dates of its own, because it has a schedule or follows no other."""

    job: str = Field(description="That Job.")
    epoch: int = Field(description="The run's first epoch.")
    tick: datetime | None = Field(default=None, description="The latest tick that the Job had reached.")
    scheduled_time: datetime = Field(description="The run's ${run.scheduledTime}.")
    date: str = Field(description="The run's ${run.date}.")


class Success(Model):
    """A run that succeeded, as the Jobs that follow it need to know it."""

    id: str = Field(description="The run.")
    started_at: datetime = Field(description="When it started.")
    finished_at: datetime = Field(description="When it ended.")
    roots: list[RootRun] = Field(description="The runs that it goes back to, or else itself.")
    previous: str | None = Field(default=None, description="The success before it.")


class LostDates(Model):
    """A range of dates or ticks that the Job has passed without a success."""

    first: Backfill = Field(description="The first of them.")
    last: Backfill = Field(description="The last of them.")
    noticed_at: datetime = Field(description="When a run for a later one began.")


class Run(Model):
    """One pass of a Job over its input. It outlives restarts, upgrades and rescaling."""

    id: str = Field(description="The value of ${run.id}.")
    trigger: str = Field(description="What started it.")
    first_epoch: int = Field(description="An origin with read: All ignores offsets of earlier epochs.")
    started_at: datetime = Field(description="When it started.")
    scheduled_time: datetime = Field(description="The value of ${run.scheduledTime}: its tick, or its start.")
    date: str = Field(description="The value of ${run.date}: that day, in the schedule's time zone.")
    token: str | None = Field(default=None, description="The runToken that it consumed.")
    spent_tokens: list[str] = Field(default=[], description="Digests of the runTokens before that one.")
    requests: list[str] = Field(
        default=[], description="The ids of requests that it or a run before consumed."
    )
    after: dict[str, str] = Field(default={}, description="For each Job in after, the run that it consumed.")
    tick: datetime | None = Field(default=None, description="The latest tick that a run has consumed.")
    previous_success: str | None = Field(default=None, description="The latest earlier run that succeeded.")
    last_success: Success | None = Field(default=None, description="That run, for the Jobs that follow.")
    roots: list[RootRun] | None = Field(
        default=None,
        description="The runs that it goes back to through after. It has the date of the first. "
        "Release 0.1.0 stored no list.",
    )
    lost: list[LostDates] = Field(default=[], description="Earlier dates that need a backfill.")

    @staticmethod
    def new_id(started_at: datetime, first_epoch: int) -> str:
        return f"{started_at:%Y%m%d-%H%M%S}-{first_epoch}"


class Reset(Model):
    """The latest consumed resetToken."""

    token: str | None = Field(default=None, description="Its text.")
    spent_tokens: list[str] = Field(default=[], description="Digests of the resetTokens before it.")
    epoch: int = Field(default=0, description="Offsets of earlier epochs no longer count.")


class Stamped(Model):
    """A stored value. Of several for one split, in a Job's Checkpoints, the highest epoch counts."""

    epoch: int = Field(description="The epoch that wrote it.")
    value: Json = Field(default=None, description="In the stage type's own form.")


class StageState(Model):
    """What one origin has read."""

    splits: dict[str, Stamped] = Field(default={}, description="The offset in each split of the input.")
    memory: Stamped | None = Field(default=None, description="What belongs to no split: an inferred schema.")

    def since(self, epoch: int) -> "StageState":
        """Without what earlier epochs wrote."""
        return StageState(
            splits={split: offset for split, offset in self.splits.items() if offset.epoch >= epoch},
            memory=self.memory if self.memory and self.memory.epoch >= epoch else None,
        )


class PendingCommit(Model):
    """Output that is staged and checkpointed, and must now be published."""

    stage: str = Field(description="The destination.")
    type: str = Field(description="Its type when it staged the output.")
    config: dict[str, Json] = Field(description="Its options at that time.")
    staged: Json = Field(description="What to publish, in the stage type's own form.")


class Payload(Model):
    """The part of the state that grows with the input."""

    stages: dict[str, StageState] = Field(default={}, description="Offsets, by stage name.")
    state: dict[str, Stamped] = Field(default={}, description="What stages remember, in Base64, by name.")
    pending: list[PendingCommit] = Field(default=[], description="Commits that recovery must finish.")


class Sample(Model):
    """The totals at one moment."""

    time: datetime = Field(description="When.")
    totals: Records = Field(description="The totals then.")


class StageCounts(Model):
    """What one stage has done in a run."""

    records: Records = Field(default=Records(), description="What entered it, left it and failed in it.")
    rate: float = Field(default=0, description="Records that left it each second, over about 30 s.")


class RecordError(Model):
    """Why a stage refused a record."""

    stage: str = Field(description="The stage.")
    code: str = Field(description="The cause, as one CamelCase word.")
    message: str = Field(description="The cause, for people.")
    time: datetime = Field(description="When.")


class Delivery(Model):
    """The version that made the stored state and the output, with which an edit is compared."""

    epoch: int = Field(default=0, description="The epoch that stored it.")
    job_uid: str | None = Field(default=None, description="The UID of the Job that ran.")
    digest: str = Field(default="", description="Identifies the stages and their inputs.")
    version: str = Field(default="", description="The stages and parameters, as JSON in zlib and Base64.")
    tables: str = Field(default="", description="What each destination has written, in the same form.")
    reset_tables: dict[str, str] = Field(default={}, description="The latest token of each table.")
    spent_tokens: list[str] = Field(default=[], description="Digests of the tokens before those.")


class EngineState(Model):
    """What the engine stored last. The payload is in one of payload, packed and blob."""

    epoch: int = Field(default=0, description="The epoch that stored it.")
    sequence: int = Field(default=0, description="Rises with each write, across epochs.")
    time: datetime | None = Field(default=None, description="When it was stored.")
    instances: int = Field(default=1, description="How many instances shared the input.")
    run_id: str | None = Field(default=None, description="The run that it belongs to.")
    progress: Progress = Field(default="Reading", description="How far this instance is with that run.")
    records: Records = Field(default=Records(), description="The counts of that run.")
    totals: Records = Field(default=Records(), description="The counts of all runs.")
    stages: dict[str, StageCounts] = Field(default={}, description="That run's counts, by stage name.")
    metrics: dict[str, dict[str, float]] = Field(default={}, description="That run's own metrics, by stage.")
    last_error: RecordError | None = Field(default=None, description="The latest refusal of a record.")
    history: list[Sample] = Field(default=[], description="Earlier totals, oldest first, thinned with age.")
    delivered_at: datetime | None = Field(default=None, description="When output was last committed.")
    lag_seconds: float | None = Field(default=None, description="The age of the oldest unread input.")
    warnings: list[str] = Field(default=[], description="What the run noticed that is not an error.")
    skipped: list[str] = Field(default=[], description="Why origins leave out some of their input for now.")
    left_behind: list[str] = Field(default=[], description="What stays in sources if the Job is deleted.")
    sources: dict[str, Stamped] = Field(default={}, description="What each origin's offsets refer to.")
    hidden_offsets: list[str] = Field(
        default=[], description="The origins whose offsets hold a value that a mask or a drop covers."
    )
    layouts: dict[str, Stamped] = Field(default={}, description="What each processor's state depends on.")
    delivery: Delivery | None = Field(default=None, description="What ran, and what it wrote.")
    load: str | None = Field(
        default=None, description="That run's datasets, files and bookmarks, as JSON in zlib and Base64."
    )
    has_pending: bool = Field(default=False, description="Whether the payload holds commits to finish.")
    payload: Payload | None = Field(default=None, description="The payload, while it is small.")
    packed: str | None = Field(default=None, description="The payload as JSON in zlib and Base64.")
    blob: str | None = Field(default=None, description="The payload's name in the stateStore.")


class Renewal(Model):
    """An engine is spending a credential, and has yet to store the next one."""

    instance: int = Field(description="The engine's instance.")
    epoch: int = Field(description="Its epoch.")
    id: str = Field(description="Tells its renewals apart.")


class StoredCredential(Model):
    """The latest value of a credential that rotates, such as an OAuth refresh token."""

    secret: str = Field(description="Where its first value is, as SECRET/KEY.")
    encrypted: str = Field(description="In AES-GCM and Base64. The key is derived from the first value.")
    renewal: Renewal | None = Field(default=None, description="A renewal that has not ended.")


class CheckpointSpec(Model):
    """The operator's grant and the engine's state."""

    format_version: int = Field(default=1, description="The version of the format of its state.")
    id: str = Field(description="The same in all of a Job's Checkpoints. It marks their output.")
    job: str = Field(description="The Job.")
    job_uid: str | None = Field(default=None, description="The UID of the Job that holds the grant.")
    instance: int = Field(description="Counts from 0.")
    instances: int = Field(description="How many instances share the input under this grant.")
    epoch: int = Field(
        description="The only epoch that may write. Unique within the Job, and it never falls."
    )
    run: Run = Field(description="The current or latest run.")
    reset: Reset = Field(default=Reset(), description="The latest reset.")
    state: EngineState = Field(default=EngineState(), description="What the engine stored.")
    credentials: list[StoredCredential] | None = Field(
        default=None, description="In instance 0: what engines keep of credentials. A reset leaves them."
    )

    @property
    def run_is_done(self) -> bool:
        """Whether this instance has committed all of its share of the run, as now shared out."""
        state = self.state
        return (state.run_id, state.instances, state.progress) == (self.run.id, self.instances, "Done")


class Checkpoint(Resource):
    """Offsets, totals and epoch of one Job instance. It outlives its Job."""

    plural = "checkpoints"
    short_name = "hckpt"
    columns = (
        PrinterColumn("Job", ".spec.job"),
        PrinterColumn("Instance", ".spec.instance", "integer"),
        PrinterColumn("Epoch", ".spec.epoch", "integer"),
        PrinterColumn("Progress", ".spec.state.progress"),
        PrinterColumn("Stored", ".spec.state.time", "date"),
        AGE_COLUMN,
    )

    kind: Literal["Checkpoint"] = "Checkpoint"
    spec: CheckpointSpec
