"""How much of a field a mask hides, so that two masks can be compared."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from headrace.sql.relational import names_table

# In a path, in place of a position in a list.
EVERY_ITEM = "*"


class Strength(IntEnum):
    # The whole value can still be read, as after `upper(card)`.
    NONE = -1
    # Some of each value is left, or it cannot be known how much.
    PARTIAL = 0
    # A list of likely values reverses it.
    HASHED = 1
    # Only that two values are equal can be told.
    KEYED = 2
    CONSTANT = 3


@dataclass(frozen=True)
class Cover:
    field: str
    strength: Strength = Strength.PARTIAL
    # What tells partial masks apart, and how many characters this one leaves.
    method: str = ""
    keep: int = 0
    # Each of these narrows it: to a table or pattern, to a part of a document, to some records.
    table: str | None = None
    path: str | None = None
    when: str | None = None
    # The fields that go into the masked value.
    reads: frozenset[str] = frozenset()

    @property
    def hides_all(self) -> bool:
        return self.strength == Strength.CONSTANT and not (self.path or self.when)

    @property
    def is_whole(self) -> bool:
        """Whether it leaves no part of any value as it was, in the tables to which it applies."""
        return self.strength > Strength.PARTIAL and not (self.path or self.settled(str).when)

    def applies_to(self, table: str | None) -> bool:
        return names_table(self.table, table)

    def settled(self, meaning: Callable[[str], str]) -> "Cover":
        """Once it is known to apply, its field and table no longer matter."""
        when = meaning(self.when) if self.when and not self._spares_only_null() else None
        return replace(self, field="", table=None, method=meaning(self.method), when=when, reads=frozenset())

    def _spares_only_null(self) -> bool:
        name = re.escape(self.field)
        test = rf"""\(?\s*(?:{name}|"{name}")\s*(?:IS\s+NOT\s+NULL|(?:<>|!=)\s*'')\s*\)?"""
        return bool(re.fullmatch(rf"\s*{test}(?:\s+AND\s+{test})?\s*", self.when or "", re.IGNORECASE))

    def includes(self, other: "Cover") -> bool:
        """Whether it hides all that the other does."""
        is_alike = self.strength != Strength.PARTIAL or (
            self.method == other.method and self.keep <= other.keep
        )
        return (
            (self.strength > other.strength or (self.strength == other.strength and is_alike))
            and (self.path is None or _leads_to(self.path, other.path))
            and self.when in (None, other.when)
        )


def _leads_to(path: str, other: str | None) -> bool:
    steps, others = path.split("/"), other.split("/") if other else []
    pairs = zip(steps, others, strict=False)
    return len(steps) <= len(others) and all(a == b or (a == EVERY_ITEM and b.isdigit()) for a, b in pairs)
