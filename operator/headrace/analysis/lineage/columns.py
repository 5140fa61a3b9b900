"""What is known of the columns at one point. Names are compared without regard to case."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

# Source: taken on trust from a System that no Job writes. Made: a stage makes or declares it.
# Dropped: a stage leaves it out. Opaque: it comes out of a stage whose columns cannot be known.
# Written: a Job wrote it to a System, and another read it there. Hashed: a mask hashes it without a key.
Kind = Literal["Source", "Made", "Dropped", "Opaque", "Written", "Hashed"]


class Mark(NamedTuple):
    """One event in the history of a column."""

    kind: Kind
    job: str
    # A System for Source and Written, and otherwise a stage.
    place: str
    # In lower case. Empty while it stands for any column.
    name: str = ""


Marks = frozenset[Mark]


@dataclass(frozen=True)
class Column:
    name: str = ""
    # False if it is known to be absent, or to be made from what is.
    present: bool = True
    type: str | None = None
    # Of itself and of all that it is made from.
    history: Marks = frozenset()
    # Where it began. A copy, a rename and a change in place leave it the same column.
    identity: Marks = frozenset()
    # The Written marks since which its values have not changed.
    unchanged_since: Marks = frozenset()
    # The identities whose values go into it with no mask, and with one that spares some values.
    clear: Marks = frozenset()
    partly_clear: Marks = frozenset()

    @classmethod
    def beginning(cls, mark: Mark) -> "Column":
        marks = frozenset({mark})
        return cls(history=marks, identity=marks, clear=marks)

    def marks(self, kind: Kind) -> list[Mark]:
        return sorted(mark for mark in self.history if mark.kind == kind)

    def marked(self, mark: Mark) -> "Column":
        return replace(self, history=self.history | {mark})

    def called(self, name: str) -> "Column":
        """One of the columns that this stands for."""

        def filled(marks: Marks) -> Marks:
            return frozenset(mark if mark.name else mark._replace(name=name.lower()) for mark in marks)

        return _with_marks(replace(self, name=name), lambda part: filled(getattr(self, part)))


@dataclass(frozen=True)
class Columns:
    # By lower-case name.
    known: Mapping[str, Column] = field(default_factory=dict)
    # Stands for each column of another name.
    others: Column = field(default_factory=lambda: Column(present=False))

    def get(self, name: str) -> Column:
        return self.known.get(name.lower()) or self.others.called(name)

    def having(self, columns: Iterable[Column]) -> "Columns":
        return Columns({**self.known, **{each.name.lower(): each for each in columns}}, self.others)

    def each(self, change: Callable[[Column, str], Column]) -> "Columns":
        """`change` is given each column and the name that its marks have."""
        return Columns({key: change(each, key) for key, each in self.known.items()}, change(self.others, ""))


def either(columns: Sequence[Column]) -> Column:
    """The column that a union has, where each of its parts has one of these."""
    if len(columns) == 1:
        return columns[0]
    present = [each for each in columns if each.present]
    types = {each.type for each in present}
    merged = Column((present or columns)[0].name, bool(present), types.pop() if len(types) == 1 else None)
    return _with_marks(merged, lambda part: frozenset().union(*(getattr(each, part) for each in columns)))


def whichever(columns: Sequence[Column]) -> Column:
    """The column that a join has. That one side leaves it out does not matter if another has it."""
    if not any(each.present for each in columns):
        return either(columns)
    return either([each if each.present else _without_drops(each) for each in columns])


def combined(parts: Sequence[Columns], merge: Callable[[Sequence[Column]], Column] = either) -> Columns:
    if len(parts) < 2:
        return parts[0] if parts else Columns()
    names = {key: each.name for part in parts for key, each in part.known.items()}
    known = {key: merge([part.get(name) for part in parts]) for key, name in names.items()}
    return Columns(known, merge([part.others for part in parts]))


def _without_drops(column: Column) -> Column:
    return replace(column, history=column.history.difference(column.marks("Dropped")))


def _with_marks(column: Column, marks: Callable[[str], Marks]) -> Column:
    return replace(
        column,
        history=marks("history"),
        identity=marks("identity"),
        unchanged_since=marks("unchanged_since"),
        clear=marks("clear"),
        partly_clear=marks("partly_clear"),
    )
