"""Finds the field that a name in a pipeline means."""

import re
from collections.abc import Collection, Iterable

from headrace.api.errors import StageError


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


def require_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise ValueError(f"'{name}' is named twice")
        seen.add(name.lower())
