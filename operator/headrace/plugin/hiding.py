"""What a mask or a drop hides, as analysis and the engine both need to know it."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from headrace.api.errors import StageError
from headrace.api.plan import EVERY_FIELD
from headrace.api.suggest import did_you_mean
from headrace.plugin.config import StepsConfig

_EXCEPT = f"{EVERY_FIELD}-"


@dataclass(frozen=True)
class Hidden:
    """A field whose values must not get past a stage."""

    name: str
    # Only these parts of it, such as `a/b/0`.
    paths: tuple[str, ...] = ()
    # Only in the tables that match this, and only in the records for which this is not false.
    table: str | None = None
    when: str | None = None
    optional: bool = False
    is_dropped: bool = False

    def applies_to(self, table: str | None) -> bool:
        if self.table is None or table is None:
            return self.table is None
        # Only * and ? are special, since a table's name may have brackets in it.
        return fnmatchcase(table.lower(), self.table.lower().replace("[", "[[]"))

    @property
    def verb(self) -> str:
        return "drop" if self.is_dropped else "mask"


class HidingConfig(StepsConfig):
    """A stage that hides fields. The engine keeps them out of all that it writes or says on the way there."""

    @abstractmethod
    def hidden(self) -> Sequence[Hidden]: ...


def is_plain_name(name: str) -> bool:
    """In a file that has lost its header the names are values, which no message may quote."""
    return bool(re.fullmatch(r"[^\W\d][\w /\[\]-]{0,63}", name))


def nearest_field(name: str, fields: Iterable[str]) -> str:
    return did_you_mean(name, filter(is_plain_name, fields))


def matches_nothing(
    problem: str, advice: str = "Correct the name or, if only some input has it, set optional: true"
) -> StageError:
    return StageError(
        f"{problem}{'' if problem.endswith('?') else '.'} {advice}", reason="MaskMatchesNothing"
    )


@dataclass(frozen=True)
class FieldSet:
    """These names, in lower case. With `inverted`, every name but these."""

    names: frozenset[str] = frozenset()
    inverted: bool = False

    def __contains__(self, name: object) -> bool:
        return (str(name).lower() in self.names) != self.inverted

    def __bool__(self) -> bool:
        return self.inverted or bool(self.names)

    def __invert__(self) -> FieldSet:
        return FieldSet(self.names, not self.inverted)

    def __or__(self, other: FieldSet) -> FieldSet:
        inverted = self.inverted or other.inverted
        named = self.names | other.names
        return FieldSet(frozenset(n for n in named if (n in self or n in other) != inverted), inverted)

    def __sub__(self, other: FieldSet) -> FieldSet:
        return ~(~self | other)

    @classmethod
    def of(cls, names: Iterable[str]) -> FieldSet:
        return cls(frozenset(map(str.lower, names)))

    def dump(self) -> list[str]:
        """As a plan holds it."""
        names = sorted(self.names)
        return [EVERY_FIELD, *(_EXCEPT + name for name in names)] if self.inverted else names

    @classmethod
    def load(cls, stored: Sequence[str]) -> FieldSet:
        if EVERY_FIELD not in stored:
            return cls.of(stored)
        return ~cls.of(each.removeprefix(_EXCEPT) for each in stored if each.startswith(_EXCEPT))
