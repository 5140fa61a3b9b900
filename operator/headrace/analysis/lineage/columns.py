"""What is known of the columns at one point. Names are compared without regard to case."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal, NamedTuple

from headrace.analysis.lineage.spellings import Spellings, of_type
from headrace.sql.covers import Strength
from headrace.sql.flow import KeptTypes

# Source: taken on trust from a System that no Job writes. Made: a stage makes or declares it.
# Dropped: a stage leaves it out. Opaque: it comes out of a stage whose columns cannot be known.
# Written: a Job wrote it to a System, and another read it there.
Kind = Literal["Source", "Made", "Dropped", "Opaque", "Written"]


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
    # The identities whose values go into it with no mask, with one that spares a part or some of the records,
    # as a hash without a key, and through any mask at all.
    clear: Marks = frozenset()
    partly_clear: Marks = frozenset()
    hashed: Marks = frozenset()
    masked: Marks = frozenset()
    # Whether a mask has put one value, or NULL, in the place of all.
    is_blank: bool = False
    # The formula that it is set to, if that is the same for every record.
    constant: str | None = None
    # How often its items have taken its place, which tells of a new shape even where no type is known.
    unnested: int = 0
    # Where its type is not known: how formulas have changed its kind, as in `number to list`.
    reshaped: tuple[str, ...] = ()
    # The names that formulas have given to its members, which are known even where their types are not.
    members: frozenset[str] = frozenset()
    # What has become of it in case it was a struct: by a `flatten` of all fields, or by a mask with paths.
    struct_became: Literal["Columns", "JSON"] | None = None
    # Whether it is named only in case it is there, as by an optional mask.
    is_optional: bool = False
    # Where its values have only been written out as text: the type that they had.
    text_of: str | None = None
    # How the last destination on its way has stored it.
    stored_as: KeptTypes = "All"
    # Where a formula or a mask has made text of other values: what decides that text.
    spellings: Spellings = frozenset()

    @classmethod
    def beginning(cls, mark: Mark) -> "Column":
        marks = frozenset({mark})
        return cls(history=marks, identity=marks, clear=marks)

    @property
    def as_text(self) -> Spellings:
        """What decides the text of its values, whether or not they are text yet."""
        if self.type not in ("VARCHAR", "JSON", None) and not any(each.is_mask for each in self.spellings):
            return of_type(self.type)
        return self.spellings | of_type(self.text_of)

    def marks(self, kind: Kind) -> list[Mark]:
        return sorted(mark for mark in self.history if mark.kind == kind)

    def marked(self, mark: Mark) -> "Column":
        return replace(self, history=self.history | {mark})

    def masking(self, source: Mark | None = None) -> str | None:
        """In a word or two, how well it hides one source, or all that goes into it. None if it does not."""
        clear, partly, hashed, masked = (
            source in each if source else bool(each)
            for each in (self.clear, self.partly_clear, self.hashed, self.masked)
        )
        how = "hashed" if hashed else "masked"
        return None if clear or not masked else f"partly {how}" if partly else how

    def under(self, strength: Strength, *, is_whole: bool = True, hashes: bool = False) -> "Column":
        """After a mask. `hashes` says that one of another strength hashes what it does not spare."""
        if strength == Strength.NONE:
            return self
        shown, none = self.clear | self.partly_clear, Marks()
        hashed = self.hashed | (shown if hashes or strength == Strength.HASHED else none)
        column = replace(self, clear=none, masked=self.masked | shown)
        if is_whole and strength > Strength.PARTIAL:
            return replace(column, partly_clear=none, hashed=hashed if strength == Strength.HASHED else none)
        return replace(column, partly_clear=shown, hashed=hashed)

    def showing(self, sources: Sequence["Column"]) -> "Column":
        """With exactly what these show."""
        shown = either(sources or [Column()])
        return replace(
            self,
            clear=shown.clear,
            partly_clear=shown.partly_clear,
            hashed=shown.hashed,
            masked=shown.masked,
            spellings=shown.spellings,
        )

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
    # Takes the place of `others` where what a column is depends on its name, as behind `flatten`.
    find: Callable[[str], Column] | None = field(default=None, compare=False)

    def get(self, name: str) -> Column:
        if column := self.known.get(name.lower()):
            return column
        return self.find(name) if self.find and name else self.others.called(name)

    def has(self, name: str) -> bool:
        """Whether the column is sure to be there."""
        column = self.known.get(name.lower())
        return bool(column and column.present and not column.is_optional)

    def having(self, columns: Iterable[Column]) -> "Columns":
        return replace(self, known={**self.known, **{each.name.lower(): each for each in columns}})

    def each(self, change: Callable[[Column, str], Column]) -> "Columns":
        """`change` is given each column and the name that its marks have."""
        known = {key: change(each, key) for key, each in self.known.items()}
        find = cache(lambda name: change(self.get(name), name.lower())) if self.find else None
        return Columns(known, change(self.others, ""), find)


def either(columns: Sequence[Column]) -> Column:
    """The column that a union has, where each of its parts has one of these."""
    if len(columns) == 1:
        return columns[0]
    present = [each for each in columns if each.present]
    types = {each.type for each in present}
    merged = Column((present or columns)[0].name, bool(present), types.pop() if len(types) == 1 else None)
    merged = replace(merged, is_optional=bool(present) and all(each.is_optional for each in present))
    merged = replace(merged, is_blank=bool(present) and all(each.is_blank for each in present))
    merged = replace(
        merged,
        unnested=max(each.unnested for each in columns),
        reshaped=max(each.reshaped for each in columns),
        members=frozenset().union(*(each.members for each in columns)),
        spellings=frozenset().union(*(each.spellings for each in present)),
        struct_became=next((each.struct_became for each in present if each.struct_became), None),
    )
    if len({each.constant for each in present}) == 1:
        merged = replace(merged, constant=present[0].constant)
    if len({(each.type, each.text_of, each.stored_as) for each in present}) == 1:
        merged = replace(merged, text_of=present[0].text_of, stored_as=present[0].stored_as)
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

    @cache
    def find(name: str) -> Column:
        return merge([part.get(name) for part in parts])

    known = {key: find(name) for key, name in names.items()}
    return Columns(
        known, merge([part.others for part in parts]), find if any(x.find for x in parts) else None
    )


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
        hashed=marks("hashed"),
        masked=marks("masked"),
    )
