"""The one description of an origin or a destination, and of the datasets through which Jobs meet.

For each table, an origin gives a `Scan` and a destination a `Write`. Their column flows follow from those, as
a processor's follows from its relational plan. A dataset's `Layout` says how its records are
stored, so that `headrace plan` can compare what one Job writes with what another expects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from headrace.sql.flow import ColumnFlow, KeptTypes, fields_in
from headrace.sql.relational import Compute
from headrace.sql.requirements import Requirement


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How records are stored. A writer says what it does, and a reader what it expects.

    None means that a reader finds it out for itself, or that a writer's format has no such thing.
    """

    format: str | None = None
    compression: str | None = None
    # Of each file's name, such as `.csv.gz`.
    ending: str | None = None
    # The folders between the dataset's own and a file: one for the table, and one for each of these fields.
    per_table: bool = False
    partitions: tuple[str, ...] = ()
    # Whether a run leaves the files of earlier runs in place.
    keeps_earlier_files: bool = False

    header: bool | None = None
    delimiter: str | None = None
    quote: str | None = None
    encoding: str | None = None

    # The rest is only for readers. This one is a regular expression that a file's path must have in it.
    match: str | None = None
    skip_rows: int = 0
    # What holds the records within a document.
    records_field: str | None = None
    infers_types: bool = True
    decimal_separator: str | None = None
    # The names that it gives to the columns, in their order, where a file has no header.
    columns: tuple[str, ...] = ()

    # Only for writers: whether text that begins like a formula gets an apostrophe.
    escapes_formulas: bool = False


@dataclass(frozen=True)
class Scan:
    """What an origin takes from one table. `Scan()` takes every column as it is."""

    # The only columns that it reads. None is all.
    columns: Sequence[str] | None = None
    _: KW_ONLY
    excluded: Sequence[str] = ()
    # The DuckDB type to which it converts each of these columns.
    types: Mapping[str, str] = field(default_factory=dict)
    # Other columns that its options name, such as keys, a cursor, or those in a condition.
    uses: Sequence[str] = ()
    # Fields that are not in the dataset, each with its type if that is known.
    added: Mapping[str, str | None] = field(default_factory=dict)
    computed: Sequence[Compute] = ()
    # Those of `uses` that go into the source's own SQL, and so must keep their kind of type.
    compared: Sequence[str] = ()

    def declared(self) -> dict[str, str] | None:
        """Its output fields and their types, if they are known to be exactly these."""
        if self.columns is None or self.computed:
            return None
        found = {name: self.types.get(name) for name in (*self.columns, *self.types)} | dict(self.added)
        typed = {name: type_ for name, type_ in found.items() if type_}
        return typed if typed and len(typed) == len(found) else None

    def flow(self) -> ColumnFlow:
        read = [*(self.columns or ()), *self.types]
        made = [*self.added, *(each.name for each in self.computed)]
        return ColumnFlow(
            assigned={name: frozenset({name}) for name in read} | dict.fromkeys(made, frozenset()),
            used=frozenset([*read, *self.uses]),
            dropped=frozenset(self.excluded),
            keeps_others=self.columns is None,
            copied=frozenset(read).difference(self.types, made),
            types={**self.types, **{name: type_ for name, type_ in self.added.items() if type_}},
            formulas=tuple((each.name, each.expr) for each in self.computed),
            requirements=tuple(Requirement(name, "Type", is_optional=True) for name in self.compared),
        )


@dataclass(frozen=True)
class Write:
    """What a destination does with the records of one table. `Write()` stores every field as it is."""

    # The only columns that it stores, each with the field that it holds. None is all.
    columns: Mapping[str, str] | None = None
    _: KW_ONLY
    keys: Sequence[str] = ()
    # Fields that go into the names of folders.
    partitions: Sequence[str] = ()
    # Other fields that its options name, and SQL that it evaluates on each record.
    uses: Sequence[str] = ()
    expressions: Sequence[str] = ()
    # Columns that it fills by itself.
    added: Sequence[str] = ()
    keeps_types: KeptTypes = "All"
    # What it refuses: more than one column, or a name that this regular expression does not match.
    takes_one_column: bool = False
    name_pattern: str | None = None

    def flow(self) -> ColumnFlow:
        stored = self.columns or {}
        named = frozenset([*self.keys, *self.partitions, *self.uses]).difference(self.added)
        return ColumnFlow(
            assigned={name: frozenset({source}) for name, source in stored.items()}
            | dict.fromkeys(self.added, frozenset()),
            used=named.union(stored.values(), fields_in(*self.expressions) if self.expressions else ()),
            keeps_others=self.columns is None,
            conditions=self.expressions,
            keeps_types=self.keeps_types,
            stored_as_text=frozenset(self.partitions),
        )
