"""Who owns which rows of a table, and when two writers would remove each other's. No I/O.

Validation and the destinations both decide here, so they find the same collisions and name the same edit.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from headrace.api.model import Model

# Merge: it upserts by keys that were stated for the table, so that any writer's row with that key is the same
# row. Upsert: by keys that only its own source vouches for. Replace: it also empties the table at times.
Action = Literal["Append", "Merge", "Upsert", "Replace"]


class Owner(Model):
    """One stage writes what some origins read into a table, or into one scope of it."""

    # As NAMESPACE/JOB.
    job: str
    stage: str
    origins: tuple[str, ...] = ()
    # The source's table. Empty for records of no table, and where one load is made of several.
    source: str = ""
    # Names are in lower case.
    scope: dict[str, str] = {}
    action: Action = "Append"
    # Where it appends what another Job could read as well: which input that is.
    input_tag: str = ""
    # How the names of its staging tables begin.
    staging: str = ""
    # Rows of unknown origin lie among its own.
    shares: bool = False
    # Lost: the table was dropped with its rows. Left: rows remain, which it will not miss or change.
    state: Literal["Writing", "Lost", "Left"] = "Writing"

    @property
    def feed(self) -> tuple[object, ...]:
        """What makes it the same writer."""
        return self.job, self.stage, self.origins, self.source, sorted(self.scope.items())

    def overlaps(self, other: Owner) -> bool:
        return not are_apart(self.scope, other.scope)

    def reads_as(self, other: Owner) -> bool:
        """Whether both write the records of one source, in which one key means one row."""
        one_table = self.source == other.source or not (self.source and other.source)
        one_origin = self.origins == other.origins or not set(self.origins).isdisjoint(other.origins)
        return self.job == other.job and one_table and one_origin

    def harms(self, other: Owner, *, clears: bool) -> bool:
        """Whether what it is about to write could remove or overwrite rows of the other."""
        if not self.overlaps(other):
            return False
        actions = {self.action, other.action}
        # One Job's records of no table have only the keys that its manifest gives them.
        is_one_kind = self.reads_as(other) or (self.job == other.job and not (self.source or other.source))
        overwrites = "Append" not in actions and actions != {"Merge"} and not is_one_kind
        return clears or overwrites

    def collides(self, other: Owner) -> bool:
        """Whether either would harm the other sooner or later."""
        return self.harms(other, clears="Replace" in (self.action, other.action))

    def told_to(self, reader: Owner) -> str:
        """Which writer it is, in a message about another."""
        if self.job != reader.job:
            return f"the Job '{self.job_name(reader)}'"
        origins = " and ".join(f"'{name}'" for name in self.origins)
        source = f"{self.source} from {origins}" if self.source else f"the records from {origins}"
        return source if self.stage == reader.stage else f"the stage '{self.stage}'"

    def job_name(self, reader: Owner) -> str:
        return self.job.removeprefix(reader.job.partition("/")[0] + "/")


def are_apart(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether no row can be in both scopes, even in a column of numbers or one that ignores case."""
    return any(_plainest(one[name]) != _plainest(other[name]) for name in one.keys() & other.keys())


def _plainest(value: str) -> str:
    return value.strip().casefold().lstrip("0")


def collision(table: str, own: Owner, other: Owner) -> str:
    """What is wrong, and the edit that settles it."""
    example = "such as scope: [{name: region, value: eu}]"
    if other.job == own.job and other.stage == own.stage:
        apart = "an entry of tables" if own.origins == other.origins else "a destination of its own"
        return (
            f"both {other.told_to(own)} and {own.told_to(other)} would be written to {table}, and remove or "
            f"overwrite each other's rows. Give each {apart} with another table, or with a scope, {example}"
        )
    problem = f"{other.told_to(own)} writes {table} too, and rows of one would be removed or overwritten"
    if own.scope and not own.scope.keys() <= other.scope.keys():
        advice = (
            f"Give it a scope on {' and '.join(own.scope)} too, and let it run first. If the table has rows "
            "of both from before their scopes, drop it and reset both"
        )
    else:
        advice = f"Give each of the two a scope of its own, {example}"
        advice += ", and let the one that has written it run first" if other.job != own.job else ""
        if not (own.source or other.source) and {own.action, other.action} <= {"Upsert", "Merge"}:
            advice += ". If both are meant to update the same rows, set mode: Upsert on each"
    successor = f". If this Job succeeds it, add takeOverFrom: [{other.job_name(own)}]"
    return f"{problem}. {advice}{successor if other.job != own.job else ''}"
