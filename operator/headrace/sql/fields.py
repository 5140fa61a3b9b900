"""Names of fields, and sets of them. As in SQL, case does not matter."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from headrace.api.errors import StageError
from headrace.api.plan import EVERY_FIELD

_EXCEPT = f"{EVERY_FIELD}-"


def lowered(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(str.lower, names))


def find_field(name: str, fields: Collection[str]) -> str | None:
    """As in SQL, case does not matter, unless the records have fields that differ in nothing else."""
    if name in fields:
        return name
    matches = fields_named(name, fields)
    if len(matches) > 1:
        raise StageError(f"'{name}' could mean {' or '.join(map(repr, matches))}", reason="AmbiguousField")
    return matches[0] if matches else None


def fields_named(name: str, fields: Collection[str]) -> list[str]:
    return [field for field in fields if field.lower() == name.lower()]


def spellings(name: str, fields: Collection[str], repeats: Collection[str] = ()) -> list[str]:
    """Also its repeats, and the `Email_2` made of `Email` beside `email`. But `email_2` may be another."""
    found, repeated = fields_named(name, fields), repeats_of(name, fields, repeats)
    return found + [
        field
        for field, base in numbered_after(name, fields).items()
        if field in repeated or (found and base not in found)
    ]


def repeats_of(name: str, fields: Collection[str], repeats: Collection[str]) -> list[str]:
    """`repeats` has, in lower case, the names that origins gave to fields whose own name was taken."""
    return [field for field in numbered_after(name, fields) if field.lower() in repeats]


def numbered_after(name: str, fields: Collection[str]) -> dict[str, str]:
    """The fields that are this name and a number, each with its spelling of the name."""
    numbered = (re.fullmatch(r"(.*)_\d+", field) for field in fields if field[-1:].isdigit())
    return {each[0]: each[1] for each in numbered if each and each[1].lower() == name.lower()}


def names_before_a_clash(name: str, lanes: Iterable[str]) -> set[str]:
    """Of two fields with one name, a query numbers the second, and a join puts its input's name in front."""
    prefixes = (re.sub("[-.]", "_", f"{lane}_".lower()) for lane in lanes)
    name = name.lower()
    return {re.sub(r"_\d+$", "", name), *map(name.removeprefix, prefixes)} - {name}


def require_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise ValueError(f"'{name}' is named twice")
        seen.add(name.lower())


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

    def __and__(self, other: FieldSet) -> FieldSet:
        return self - ~other

    def __sub__(self, other: FieldSet) -> FieldSet:
        return ~(~self | other)

    @classmethod
    def of(cls, names: Iterable[str]) -> FieldSet:
        return cls(lowered(names))

    def dump(self) -> list[str]:
        """As a plan holds it."""
        names = sorted(self.names)
        return [EVERY_FIELD, *(_EXCEPT + name for name in names)] if self.inverted else names

    @classmethod
    def load(cls, stored: Sequence[str]) -> FieldSet:
        if EVERY_FIELD not in stored:
            return cls.of(stored)
        return ~cls.of(each.removeprefix(_EXCEPT) for each in stored if each.startswith(_EXCEPT))


NO_FIELDS, ALL_FIELDS = FieldSet(), FieldSet(inverted=True)
