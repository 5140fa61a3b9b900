"""What all resources share: metadata, conditions, and the labels and annotations with a meaning."""

from collections.abc import Mapping
from datetime import datetime
from typing import ClassVar, Literal, NamedTuple

from pydantic import Field

from headrace.api.model import Model, Rule

GROUP = "headrace.dev"
VERSION = "v1"
API_VERSION = f"{GROUP}/{VERSION}"

JOB_LABEL = f"{GROUP}/job"
PIPELINE_LABEL = f"{GROUP}/pipeline"
TOPOLOGY_LABEL = f"{GROUP}/topology"
GIT_SOURCE_LABEL = f"{GROUP}/git-source"
# On a Job that runs once for another, which it names.
BACKFILL_LABEL = f"{GROUP}/backfill-of"
REPLAY_LABEL = f"{GROUP}/replay-of"
# On a Namespace.
SHARD_LABEL = f"{GROUP}/shard"
DEFAULT_SHARD = "default"
MESSAGE_ANNOTATION = f"{GROUP}/message"
ALLOW_BREAKING_ANNOTATION = f"{GROUP}/allow-breaking"
HOLD_ANNOTATION = f"{GROUP}/hold"

NAME_FITS_A_LABEL = Rule(
    "size(self.metadata.name) <= 63",
    lambda resource: len(resource.metadata.name) <= 63,
    "the name is used as a label value, so it may have at most 63 characters",
)


def shard_of(namespace_labels: Mapping[str, str]) -> str:
    return namespace_labels.get(SHARD_LABEL) or DEFAULT_SHARD


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str


class PrinterColumn(NamedTuple):
    name: str
    json_path: str
    type: str = "string"
    wide: bool = False


READY_COLUMN = PrinterColumn("Ready", '.status.conditions[?(@.type=="Ready")].status')
MESSAGE_COLUMN = PrinterColumn("Message", '.status.conditions[?(@.type=="Ready")].message')
AGE_COLUMN = PrinterColumn("Age", ".metadata.creationTimestamp", "date")


class Metadata(Model):
    name: str
    namespace: str = "default"
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    uid: str | None = None
    resource_version: str | None = None
    generation: int | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Condition(Model):
    """One aspect of a resource's state, in the kstatus convention."""

    list_key = "type"

    type: str = Field(description="Ready, Reconciling, Stalled, or one that the kind adds.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether the condition holds.")
    reason: str = Field(description="The cause, as one CamelCase word.")
    message: str = Field(default="", description="The cause, for people.")
    observed_generation: int | None = Field(default=None, description="The generation it was set for.")
    last_transition_time: datetime = Field(description="When the status last changed.")


class Status(Model):
    """What the operator last found."""

    # kstatus takes a resource without this field to be ready, so it starts below any generation.
    observed_generation: int = Field(default=-1, description="The generation that this status describes.")
    conditions: list[Condition] = Field(default=[], description="Ready, Reconciling and Stalled.")

    def condition(self, type_: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == type_), None)

    def is_true(self, type_: str) -> bool:
        return (found := self.condition(type_)) is not None and found.status == "True"


class Resource(Model):
    plural: ClassVar[str]
    short_name: ClassVar[str]
    columns: ClassVar[tuple[PrinterColumn, ...]]

    api_version: str = API_VERSION
    kind: str
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def key(self) -> Key:
        return Key(self.kind, self.metadata.namespace, self.metadata.name)

    def references(self) -> list[tuple[str, str]]:
        """The (kind, name) of resources that need to find this one from their side."""
        return []
