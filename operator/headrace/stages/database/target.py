"""Decides, before anything is staged, what a table will be like once what is staged so far is published."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from headrace.api.errors import StageError
from headrace.sql.fields import find_field
from headrace.stages.database.drift import Drift, Widest, plan_drift, refusal

# A table whose comment starts so follows its source's types and keys. Any other only gains columns.
OWN_COMMENT = "Written by Headrace"


def own_comment(job: str) -> str:
    return f"{OWN_COMMENT} for the Job {job}" if job else OWN_COMMENT


@dataclass(frozen=True)
class Existing:
    """A table as it is now."""

    types: Mapping[str, str]
    comment: str = ""
    primary_key: tuple[str, ...] = ()
    # The unique indexes on whole columns, the primary key among them.
    unique: Collection[frozenset[str]] = ()
    generated: Collection[str] = ()
    not_null: Collection[str] = ()
    has_default: Collection[str] = ()
    # Checks, foreign keys, triggers, other unique indexes: whatever else could refuse a row.
    has_rules: bool = False

    @property
    def is_own(self) -> bool:
        return self.comment.startswith(OWN_COMMENT)

    @property
    def maker(self) -> str | None:
        """The Job that made it, if its comment says so."""
        found = re.match(rf"{OWN_COMMENT} for the Job (\S+/\S+)", self.comment)
        return found[1] if found else None

    def is_unique(self, keys: Sequence[str]) -> bool:
        return frozenset(keys) in self.unique

    def is_rekeyed_by(self, keys: Sequence[str]) -> bool:
        return bool(keys) and self.is_own and not self.is_unique(keys)

    def without_key(self) -> "Existing":
        key = frozenset(self.primary_key)
        unique = [each for each in self.unique if each != key]
        return replace(self, primary_key=(), unique=unique, not_null=set(self.not_null) - key)

    def drift(self, wanted: Mapping[str, str], keys: Sequence[str], widest: Widest) -> list[Drift]:
        return plan_drift(self.types, wanted, keys, widest if self.is_own else None)

    def may_refuse(self, columns: Collection[str], keys: Sequence[str]) -> bool:
        """Whether it could refuse a row whose values all have the right types."""
        # The key of a table of our own gives way to the source's.
        spared = {frozenset(keys), frozenset(self.primary_key if self.is_rekeyed_by(keys) else ())}
        needed = (name for name in self.not_null if not any(name in each for each in spared))
        return (
            self.has_rules
            or bool(self.generated)
            or not spared.issuperset(self.unique)
            or any(name in columns or name not in self.has_default for name in needed)
        )


@dataclass
class TargetTable:
    name: str
    table: Existing | None
    widest: Widest
    follows_drift: bool
    types: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.types = dict(self.table.types) if self.table else {}

    def columns_for(self, fields: Sequence[str]) -> dict[str, str]:
        """The column of each field: that of its name, or else the only one that differs just in case."""
        free = [name for name in self.types if name not in fields]
        columns = {name: name if name in self.types else find_field(name, free) or name for name in fields}
        generated = self.table.generated if self.table else ()
        return {name: column for name, column in columns.items() if column not in generated}

    def take(self, wanted: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
        """The type that each of these columns will have."""
        is_own = self.table is None or self.table.is_own
        for change in plan_drift(self.types, wanted, keys, self.widest if is_own else None):
            if self.table and not self.follows_drift:
                raise refusal(self.name, change)
            self.types[change.column] = change.type
        if keys and self.table and not (is_own or self.table.is_unique(keys)):
            message = (
                f"{self.name} needs a primary key or a unique index on ({', '.join(keys)}) to be upserted"
            )
            raise StageError(message, reason="NoKey", retryable=True)
        return {column: self.types[column] for column in wanted}
