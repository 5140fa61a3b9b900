"""Which of a stage's output fields come from which of its input fields.

Lineage, redaction, `headrace plan` and the engine's guards all go by a `ColumnFlow`, and read it through the
functions that follow the class:

    passes        whether an input field comes out as it went in
    sources_of    what one output field is made from, and `made_from` for a set of them
    targets_of    what comes of one input field, and `made_of` for a set of them
    fields_after  the fields that are known to come out

None stands for a flow that cannot be known, in which any input field may go into any output field.
A processor's flows are derived from its relational plan, in `plan_flows.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from headrace.sql.covers import Cover
from headrace.sql.fields import ALL_FIELDS, NO_FIELDS, FieldSet, fields_named
from headrace.sql.metadata import METADATA_FIELDS
from headrace.sql.requirements import Requirement

# Which types a reader gets back: all, those of JSON, those inferred from CSV, only text, or none known.
KeptTypes = Literal["All", "Json", "Csv", "Text", "None"]


class _Declared(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str: ...


@dataclass(frozen=True)
class ColumnFlow:
    """How a stage's output fields follow from its input fields.

    An origin's input is the dataset that it reads, and a destination's output is the one that it writes.
    """

    # Each field that it sets, and the input fields which that is made from.
    assigned: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Input fields that it reads for any purpose.
    used: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()
    # Whether input fields that are neither assigned nor dropped pass through.
    keeps_others: bool = True
    # Input fields whose values must not leave the engine.
    masked: frozenset[str] = frozenset()
    # Assigned fields that hold exactly the value of the one input field that they are made from.
    copied: frozenset[str] = frozenset()
    # Masked fields of which some values are left as they are.
    partly_masked: frozenset[str] = frozenset()
    # The DuckDB types that it gives to assigned fields, whatever they are made from.
    types: Mapping[str, str] = field(default_factory=dict)
    # Assigned fields and their SQL. With `keeps_others`, each sees those before it.
    formulas: Sequence[tuple[str, str]] = ()
    # Other SQL that it evaluates on its input.
    conditions: Sequence[str] = ()
    # Input fields from which it makes more fields, whose names only the data can tell.
    unpacked: frozenset[str] = frozenset()
    # Whether any input field may be read, and go into any assigned field, as in code.
    reads_any: bool = False
    # For a destination.
    keeps_types: KeptTypes = "All"
    # How much of each masked field is hidden, in order, if it says more than `partly_masked` does.
    covers: Sequence[Cover] = ()
    # Masked fields that are hashed without a key, so that a guessed value can be confirmed.
    hashed: frozenset[str] = frozenset()
    # For assigned fields without a formula, the options that decide their values.
    methods: Mapping[str, str] = field(default_factory=dict)
    # If set, the name of each unpacked field is that of the field which held it, this separator, and more.
    separator: str | None = None
    # Whether any input field may be unpacked so. One that is not passes through.
    unpacks_any: bool = False
    # Used fields that another input may have in place of this one, as a query does not say whose they are.
    unqualified: frozenset[str] = frozenset()
    # What it needs of input fields, besides what its SQL does. An origin needs that of its own output.
    requirements: Sequence[Requirement] = ()
    # Fields that a destination stores as text, whatever it does with the others.
    stored_as_text: frozenset[str] = frozenset()
    # Names that it gives out, and counts on its input not to have. An input field of such a name is not
    # replaced: it fails the stage, takes the new field's place, or comes out beside it.
    introduces: frozenset[str] = frozenset()
    # Whether its result depends on which fields its input has, named or not, as that of `DISTINCT *` does.
    compares_all: bool = False

    def covers_in(self, table: str | None) -> list[Cover]:
        """Those that apply to the records of a table, or of none."""
        plain = (
            Cover(name, when="some" if name in self.partly_masked else None) for name in sorted(self.masked)
        )
        return [each for each in self.covers or plain if each.applies_to(table)]

    @classmethod
    def in_place(cls, fields: Iterable[str]) -> ColumnFlow:
        """Each of these fields is made from itself."""
        assigned = {name: frozenset({name}) for name in fields}
        return cls(assigned=assigned, used=frozenset(assigned))

    @classmethod
    def declaring(cls, columns: Iterable[_Declared], *, keeps_others: bool = True) -> ColumnFlow:
        """Each of these fields is converted to its type."""
        types = {column.name: column.type for column in columns}
        return replace(cls.in_place(types), types=types, keeps_others=keeps_others)


# What one stage does: each flow's output is the input of the next.
Parts = Sequence[ColumnFlow | None]


def passes(flow: ColumnFlow, name: str) -> bool:
    """Whether an input field comes out as it went in."""
    return flow.keeps_others and not (fields_named(name, flow.dropped) or fields_named(name, flow.assigned))


def assigned_from(flow: ColumnFlow, name: str) -> frozenset[str] | None:
    """The input fields from which it sets an output field. None if it does not set that one."""
    return flow.assigned[made[-1]] if (made := fields_named(name, flow.assigned)) else None


def holders_of(flow: ColumnFlow, name: str) -> frozenset[str]:
    """The input fields out of which an output field may be unpacked."""
    if flow.separator is None:
        return flow.unpacked
    starts = (
        name[:end] for end in range(1, len(name)) if name.lower().startswith(flow.separator.lower(), end)
    )
    return frozenset(each for each in starts if unpacks(flow, each))


def unpacks(flow: ColumnFlow, name: str | None = None) -> bool:
    """Whether it may make fields of unknown names from this input field, or with None from any."""
    return flow.unpacks_any or bool(flow.unpacked if name is None else fields_named(name, flow.unpacked))


def sources_of(flow: ColumnFlow, name: str) -> frozenset[str]:
    """The input fields that it names as going into an output field. With `reads_any`, others may too."""
    if (sources := assigned_from(flow, name)) is not None:
        return sources
    return holders_of(flow, name) | ({name} if passes(flow, name) or name.startswith("_hr_") else set())


def targets_of(flow: ColumnFlow, name: str) -> list[str]:
    """The assigned fields that an input field may go into."""
    return [each for each, sources in flow.assigned.items() if flow.reads_any or fields_named(name, sources)]


def made_from(flow: ColumnFlow | None, outputs: FieldSet) -> FieldSet:
    """The input fields that may go into any of these output fields."""
    if flow is None or flow.reads_any:
        return ALL_FIELDS if outputs else NO_FIELDS
    named = [name for name in flow.assigned if name in outputs] if outputs.inverted else outputs.names
    found = FieldSet.of(source for name in named for source in sources_of(flow, name))
    if not outputs.inverted:
        return found
    packed = ALL_FIELDS if flow.unpacks_any else FieldSet.of(flow.unpacked)
    return found | packed | (outputs & _passing(flow))


def made_of(flow: ColumnFlow | None, inputs: FieldSet) -> tuple[FieldSet, FieldSet]:
    """The output fields that show something of these input fields, and those that may."""
    if flow is None or flow.reads_any:
        return inputs, ALL_FIELDS if inputs else NO_FIELDS
    made = FieldSet.of(name for name, read in flow.assigned.items() if any(each in inputs for each in read))
    is_unpacked = bool(inputs) if flow.unpacks_any else any(name in inputs for name in flow.unpacked)
    shown = (made | (inputs & _passing(flow))) - FieldSet.of(flow.masked - flow.partly_masked)
    return shown, ALL_FIELDS if is_unpacked else NO_FIELDS


def unchanged_in(flow: ColumnFlow | None, outputs: FieldSet) -> FieldSet:
    """The input fields whose values are sure to come out whole, in one of these output fields."""
    if flow is None or flow.reads_any or flow.unpacks_any:
        return NO_FIELDS
    converted = (
        name for name in flow.types if not flow.formulas and flow.assigned.get(name) == frozenset({name})
    )
    kept = [name for name in (*flow.copied, *converted) if name in outputs and name not in flow.masked]
    copies = FieldSet.of(source for name in kept for source in flow.assigned.get(name, ()))
    return copies | (outputs & _passing(flow)) if flow.keeps_others else copies


def fields_after(parts: Parts, entering: Iterable[str], *, is_all: bool = False) -> tuple[list[str], bool]:
    """The fields that are known to come out, and whether they are all. `is_all` says that of the input."""
    names = list(entering)
    for flow in parts:
        if flow is None:
            names, is_all = [], False
            continue
        kept = _passing(flow) if flow.keeps_others and not flow.unpacks_any else NO_FIELDS
        names = [*(name for name in names if name in kept), *flow.assigned]
        is_all = (is_all or not flow.keeps_others) and not unpacks(flow)
    return names, is_all


def _passing(flow: ColumnFlow) -> FieldSet:
    """Record metadata passes even a list of fields to keep."""
    others = ALL_FIELDS if flow.keeps_others else FieldSet.of(METADATA_FIELDS)
    return others - FieldSet.of([*flow.dropped, *flow.assigned])


def fields_in(*expressions: str) -> frozenset[str]:
    from headrace.sql.expressions import referenced_fields

    return frozenset(name for expression in expressions for name in referenced_fields(expression))
