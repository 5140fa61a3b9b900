"""A request for a repair: an annotation on a Job, which no manifest states and so no sync undoes.

Each request has an annotation of its own, so two that are made at once cannot overwrite each other. It names
the UID of its Job, so it asks nothing of a Job that is made from a copy of this one.
"""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from headrace.api.model import Model, digest
from headrace.api.resource import GROUP

# Both are followed by the request's id.
REQUEST_PREFIX = f"request.{GROUP}/"
REQUESTER_PREFIX = f"requester.{GROUP}/"
# Bounds the status. Further ones wait until some of these are removed.
MAX_REQUESTS = 32

Action = Literal["Rerun", "Reset", "ResetTables", "Backfill"]
_OPTIONS = {"ResetTables": {"tables"}, "Backfill": {"first", "last", "parallel", "again", "downstream"}}


class Request(Model, extra="forbid"):
    action: Action
    job_uid: str
    tables: list[Annotated[str, Field(min_length=1, max_length=253)]] = Field(default=[], max_length=1000)
    first: date | None = Field(default=None, alias="from", ge=date(1900, 1, 1))
    last: date | None = Field(default=None, alias="to")
    parallel: int = Field(default=1, ge=1)
    # Dates that were not run with this token are run once more.
    again: str | None = Field(default=None, min_length=1, max_length=253)
    downstream: bool = False

    @model_validator(mode="after")
    def _has_its_own_options(self) -> Self:
        if self.model_fields_set - {"action", "job_uid"} - _OPTIONS.get(self.action, set()):
            raise ValueError(f"it has an option that {self.action} does not take")
        if self.action == "ResetTables" and not self.tables:
            raise ValueError("ResetTables needs tables")
        if self.action == "Backfill" and not (self.first and self.last and self.first <= self.last):
            raise ValueError("Backfill needs from and to, in that order")
        return self

    def __str__(self) -> str:
        if self.action == "Backfill":
            return f"a backfill from {self.first} to {self.last}" + ", downstream too" * self.downstream
        return f"a reset of {', '.join(self.tables)}" if self.tables else f"a {self.action.lower()}"


class BackfillProgress(Model):
    """How far a backfill is. A step is one date of the Jobs that take dates, or one run of another Job."""

    steps: int = Field(description="How many steps it has.")
    done: int = Field(default=0, description="How many of the first steps are done.")
    plan: str = Field(default="", description="Identifies the Jobs and their order.")
    loaded: str = Field(default="", description="Identifies the runs of those steps.")
    rebuilt: str = Field(default="", description="The same, up to the latest Job that ran once.")


class RequestStatus(Model):
    """What has become of a request."""

    id: str = Field(description="The end of its annotation's name.")
    digest: str = Field(description="Identifies its text.")
    state: Literal["Waiting", "Running", "Done", "Failed", "Refused"] = Field(description="How far it is.")
    message: str = Field(default="", description="The same, for people.")
    since: datetime = Field(description="When the operator first saw it.")
    backfill: BackfillProgress | None = Field(default=None, description="The progress of a backfill.")

    @property
    def has_ended(self) -> bool:
        return self.state in ("Done", "Failed", "Refused")


def request_texts(annotations: Mapping[str, str]) -> dict[str, str]:
    """By id."""
    names = sorted(name for name in annotations if name.startswith(REQUEST_PREFIX))
    return {name.removeprefix(REQUEST_PREFIX): annotations[name] for name in names[:MAX_REQUESTS]}


def text_digest(text: str) -> str:
    return digest(text)[-8:]


def parse_request(text: str) -> Request | str:
    """The request, or what is wrong with it."""
    try:
        return Request.model_validate_json(text, strict=True, by_name=False)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        return ": ".join(filter(None, (".".join(map(str, first["loc"])), cause)))
