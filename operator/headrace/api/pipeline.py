"""The Pipeline resource."""

from typing import Annotated, Literal

from pydantic import Field

from headrace.api.model import Duration, Json, Model, StageName
from headrace.api.resource import (
    AGE_COLUMN,
    MESSAGE_COLUMN,
    NAME_FITS_A_LABEL,
    READY_COLUMN,
    PrinterColumn,
    Resource,
    Status,
)

OnError = Literal["Route", "Discard", "Fail"]
ErrorRecords = Literal["Redacted", "Full"]
ParameterType = Literal["string", "integer", "number", "boolean", "array", "object"]
# The type of a stage that an importer could not translate. Validation refuses it.
UNSUPPORTED = "unsupported"


class Parameter(Model):
    """A value that a Job supplies, written as ${name} in any config value."""

    list_key = "name"

    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=63)] = Field(
        description="The name used in ${name}."
    )
    type: ParameterType | None = Field(
        default=None, description="The type that values must have. Any, if left out."
    )
    default: Json = Field(default=None, description="The value when a Job gives none. Without it, one must.")
    description: str | None = Field(default=None, description="What the parameter is for.")


class Stage(Model):
    """One step of a pipeline."""

    list_key = "name"

    name: StageName = Field(description="Unique in the pipeline. Lanes and stored offsets go by this name.")
    type: str = Field(description="The stage type, such as files.read or filter.")
    description: str | None = Field(default=None, description="What the stage is for.")
    inputs: list[str] = Field(
        default=[],
        description="The lanes it reads: STAGE, STAGE.LANE, STAGE.errors, or *.errors for all unread errors.",
    )
    config: dict[str, Json] = Field(default={}, description="The options of the stage type.")
    on_error: OnError | None = Field(
        default=None,
        description="What becomes of a record that the stage cannot handle. "
        "The default is Route if its error lane has a reader, and Fail if not.",
    )
    required_fields: list[str] = Field(
        default=[], description="A record in which one of these is absent or null is an error."
    )
    preconditions: list[str] = Field(
        default=[], description="SQL conditions. A record for which one is not true is an error."
    )
    run_if: str | None = Field(
        default=None,
        description="A SQL condition on parameters. Unless it is true, a run leaves out this stage "
        "and all that only it feeds.",
    )
    renamed_from: StageName | None = Field(
        default=None, description="The stage's earlier name, whose stored offsets it takes over."
    )


class Batching(Model):
    """How records are grouped between stages. It changes speed and latency, never results."""

    size: int = Field(default=32768, ge=1, le=1_000_000, description="The most records in a batch.")
    linger: Duration = Field(default="50ms", description="How long a batch waits to fill.")


class PipelineSpec(Model):
    """The desired pipeline."""

    description: str | None = Field(default=None, description="What the pipeline does.")
    owner: str | None = Field(default=None, description="Whom to ask about it.")
    parameters: list[Parameter] = Field(default=[], max_length=256, description="Values that Jobs supply.")
    stages: list[Stage] = Field(min_length=1, max_length=500, description="The stages, in any order.")
    error_records: ErrorRecords = Field(
        default="Redacted",
        description="Redacted leaves out of error records whatever a downstream mask covers. Full keeps it.",
    )
    optional_fields: list[str] = Field(
        default=[],
        max_length=1000,
        description="Fields that stages read, and that the records may never have.",
    )
    batch: Batching = Field(default=Batching(), description="Batch size and linger time.")
    draft: bool = Field(default=False, description="Validate and diff, but do not publish.")
    history_limit: int = Field(
        default=10, ge=1, le=1000, description="How many Revisions are kept, besides any that are in use."
    )


class Issue(Model):
    """Something that validation found."""

    severity: Literal["Error", "Warning"] = Field(default="Error", description="An Error stops publishing.")
    code: str = Field(description="The kind of problem, as one CamelCase word.")
    path: str = Field(default="", description="The field, such as spec.stages[2].config.where.")
    message: str = Field(description="What is wrong.")


class Difference(Model):
    """One difference between two versions."""

    change: Literal["Added", "Removed", "Changed"] = Field(description="What happened.")
    stage: str | None = Field(default=None, description="The stage, unless the pipeline itself changed.")
    field: str | None = Field(default=None, description="The field, unless a whole stage came or went.")
    before: str | None = Field(default=None, description="The earlier value.")
    after: str | None = Field(default=None, description="The later value.")


class PipelineStatus(Status):
    """What is published, and how the spec differs."""

    version: int | None = Field(default=None, description="The latest published version.")
    digest: str | None = Field(default=None, description="The digest of that version, which a Job can pin.")
    diff: list[Difference] = Field(
        default=[],
        description="How the spec differs from the published version. "
        "Once it is published: what that version changed.",
    )
    issues: list[Issue] = Field(default=[], description="What validation found in the spec.")


class Pipeline(Resource):
    """A graph of stages. Each valid change is published as a numbered version."""

    plural = "pipelines"
    short_name = "hpipe"
    columns = (
        PrinterColumn("Version", ".status.version", "integer"),
        READY_COLUMN,
        MESSAGE_COLUMN,
        AGE_COLUMN,
    )
    rules = (NAME_FITS_A_LABEL,)

    kind: Literal["Pipeline"] = "Pipeline"
    spec: PipelineSpec
    status: PipelineStatus = PipelineStatus()
