"""The Pool resource.

Who holds a place is in `spec`, and a Job writes itself there before each start of an engine. That write is a
compare-and-swap, so two Jobs cannot both take the last place, however old the facts on which they decided.
"""

from datetime import datetime
from typing import Literal

from pydantic import Field

from headrace.api.model import Model
from headrace.api.resource import AGE_COLUMN, MESSAGE_COLUMN, PrinterColumn, Resource, Status

# So many waiting Jobs hear of each change. If all did, a long queue would cost the square of its length.
_KEPT_INFORMED = 5


class Place(Model):
    """A Job's place in a pool, or in its queue."""

    job: str = Field(description="The Job.")
    since: datetime = Field(description="When it last started an engine, or when it began to wait.")


class PoolSpec(Model):
    """The places that are taken."""

    holders: list[Place] = Field(default=[], description="The Jobs that may have engines.")


class PoolStatus(Status):
    """What the pool's Jobs ask for."""

    limit: int | None = Field(default=None, description="The least limit that one of its Jobs gives.")
    running: list[str] = Field(
        default=[], description="Jobs that have engines without a place, as when they joined during a run."
    )
    queue: list[Place] = Field(default=[], description="The Jobs that wait, in the order of their turns.")


class Pool(Resource):
    """The Jobs of one pool that run and that wait. The operator writes it."""

    plural = "pools"
    short_name = "hpool"
    columns = (PrinterColumn("Limit", ".status.limit", "integer"), MESSAGE_COLUMN, AGE_COLUMN)

    kind: Literal["Pool"] = "Pool"
    spec: PoolSpec = PoolSpec()
    status: PoolStatus = PoolStatus()

    @property
    def occupants(self) -> list[str]:
        return list(dict.fromkeys([*(each.job for each in self.spec.holders), *self.status.running]))

    @property
    def waiting(self) -> list[Place]:
        """The queue, without those that have taken a place since it was drawn up."""
        occupants = set(self.occupants)
        return [each for each in self.status.queue if each.job not in occupants]

    def references(self) -> list[tuple[str, str]]:
        free = max((self.status.limit or 0) - len(self.occupants), 0)
        return [("Job", each.job) for each in self.waiting[: free + _KEPT_INFORMED]]
