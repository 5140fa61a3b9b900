"""What an operation needs of a field besides its being there, where no SQL expression says it.

`headrace plan` asks DuckDB's binder whether an expression survives a change of type. For the operations that
are not written in SQL, these take the expression's place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from headrace.sql import relational

# Value: any type will do. Document: JSON or a nested value, with `paths` in it. Text: what a parser takes.
# Key: it is matched with the keys in the same `position`, of other inputs or of earlier records.
# Order: it is sorted or compared. Type: it goes into SQL that cannot be bound apart from its query.
# Expression: `field` is SQL that an origin evaluates on its own output.
Kind = Literal[
    "Value", "List", "Struct", "Document", "Text", "Time", "Number", "Key", "Order", "Type", "Expression"
]
_WORDS = {
    "List": "a list",
    "Struct": "a struct with the same members",
    "Text": "text that it can parse",
    "Time": "a time",
    "Number": "a number",
    "Key": "a key that still matches",
    "Order": "in the same order",
    "Type": "of the same kind",
}


@dataclass(frozen=True)
class Requirement:
    field: str
    kind: Kind = "Value"
    # Such as `address/city`.
    paths: tuple[str, ...] = ()
    position: int = 0
    # Whether the field may also be absent.
    is_optional: bool = False

    def is_key_at(self, position: int) -> bool:
        return self.kind == "Key" and self.position == position

    def in_words(self, name: str) -> str:
        if self.kind == "Document":
            return f"looks for {', '.join(self.paths)} in '{name}'"
        return f"needs '{name}' to be {_WORDS.get(self.kind, 'there')}"


def requirements_of(operation: relational.Operation) -> list[Requirement]:
    """For a Join, see `keys_of`: each of its inputs has its own."""
    match operation:
        case relational.Unnest(field):
            return [Requirement(field, "List")]
        case relational.Flatten(fields):
            return [Requirement(field, "Struct") for field in fields]
        case relational.Mask(name, method, paths=paths) if paths or method in ("Number", "Date"):
            kind: Kind = "Document" if paths else "Number" if method == "Number" else "Time"
            return [Requirement(name, kind, tuple(paths), is_optional=operation.optional)]
        case relational.Parse(field, "json", columns) if columns:
            return [Requirement(field, "Document", tuple(each.path or each.name for each in columns))]
        case relational.Parse(field) | relational.ParseXml(field):
            return [Requirement(field, "Text")]
        case relational.Cast(name, format=pattern) if pattern:
            return [Requirement(name, "Text")]
        case relational.Distinct(names):
            return keys_of(names)
        case relational.Lookup(pairs):
            return keys_of([name for name, _ in pairs])
    return []


def keys_of(names: Sequence[str]) -> list[Requirement]:
    return [Requirement(name, "Key", position=position) for position, name in enumerate(names)]
