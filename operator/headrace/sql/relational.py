"""A processor's relational plan: the one description of what it does.

A plan is a list of the operations below. It states meaning, such as an exact cast or a mask, and needs no
knowledge of the input's fields. All else is derived from it:

    sql/plan_flows.py                 which fields come from which, for lineage, redaction and `headrace plan`
    sql/state.py                      its lanes, its keys, and the layout of its state
    plugin/steps.py                   the SQL that runs, once the fields are known
    stages/processors/execution/      the processor for an operation on many records

A plan has any number of operations on single records, or else one operation on many.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

from headrace.sql.sandbox import enclosed, identifier, literal
from headrace.sql.times import WINDOW_END, WINDOW_START, microseconds

# The lanes of records that a Route sends nowhere else, and of those that Distinct has seen before.
DEFAULT, DUPLICATES = "default", "duplicates"

MaskMethod = Literal[
    "Hash", "Hmac", "HashSkipFirst", "SkipEnds", "Hidden", "SetNull", "Number", "Date", "Custom"
]
TEXT_METHODS = ("Hash", "Hmac", "HashSkipFirst", "SkipEnds", "Hidden", "Custom")
# Those that keep different values different.
KEY_METHODS = ("Hash", "Hmac", "HashSkipFirst")

_WINDOW_FUNCTIONS = {"Tumbling": "tumble", "Hopping": "hop", "Session": "session"}
_WINDOW_LENGTHS = {"Tumbling": ("size",), "Hopping": ("size", "slide"), "Session": ("gap",)}
_RECORDS = "_hr_records"


@dataclass(frozen=True)
class Compute:
    """Sets a field to the value of a SQL expression. Later operations see the new value."""

    name: str
    expr: str


@dataclass(frozen=True)
class Cast:
    """Converts a field. Unless it is `lossy`, a value that would not survive exactly makes an error."""

    name: str
    type: str
    _: KW_ONLY
    format: str | None = None
    lossy: bool = False


@dataclass(frozen=True)
class Filter:
    """Drops each record for which the condition is not true."""

    where: str


@dataclass(frozen=True)
class Check:
    """Makes an error of each record for which the condition is not true. The message must quote no value."""

    condition: str
    message: str
    code: str = "CheckFailed"


@dataclass(frozen=True)
class Route:
    """Sends each record to the lanes whose condition is true, or else to `default`. It comes last."""

    # Each lane's name and condition.
    lanes: Sequence[tuple[str, str]]
    first_match_only: bool = False


@dataclass(frozen=True)
class Project:
    """Leaves exactly these fields, each given as (new name, input field). An absent one is NULL."""

    fields: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Drop:
    """Removes a field, and hides it as a mask does. Unless it is `optional`, the input must have it."""

    name: str
    optional: bool = False


@dataclass(frozen=True)
class Rename:
    """Renames fields all at once, each given as (new name, input field)."""

    fields: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class RenameAll:
    """Gives each field the name that an expression makes of `name`. NULL drops the field."""

    expr: str


@dataclass(frozen=True)
class Mask:
    """Hides a field's value. The conditions of adjacent masks all see the record before any of them."""

    name: str
    method: MaskMethod
    _: KW_ONLY
    expr: str | None = None
    keep: int | None = None
    paths: Sequence[str] = ()
    when: str | None = None
    table: str | None = None
    optional: bool = False
    # For Hmac: a generic Connection with the secret option `key`.
    connection: str | None = None

    def __post_init__(self) -> None:
        if self.method not in get_args(MaskMethod):
            raise ValueError(f"the method of a mask is one of {', '.join(get_args(MaskMethod))}")
        if (self.keep is not None) != (self.method in ("HashSkipFirst", "SkipEnds")):
            raise ValueError("keep goes with the methods HashSkipFirst and SkipEnds, and they need it")
        if (self.expr is not None) != (self.method == "Custom") or (self.expr and self.paths):
            raise ValueError("expr goes with the method Custom, which needs it and takes no paths")


@dataclass(frozen=True)
class Flatten:
    """Turns the members of these structs, or of all, into fields."""

    fields: Sequence[str] = ()
    separator: str = "_"
    depth: int = 32


@dataclass(frozen=True)
class ParsedColumn:
    name: str
    type: str = "VARCHAR"
    path: str | None = None


@dataclass(frozen=True)
class Parse:
    """Takes columns from the text in a field. Without any, the field becomes JSON."""

    field: str
    format: Literal["json", "csv", "regex"]
    columns: Sequence[ParsedColumn] = ()
    _: KW_ONLY
    delimiter: str = ","
    pattern: str | None = None
    keep: bool = False


@dataclass(frozen=True)
class ParseXml:
    """As Parse. DuckDB reads no XML, so this works on whole batches."""

    field: str
    columns: Sequence[ParsedColumn] = ()
    keep: bool = False


@dataclass(frozen=True)
class Unnest:
    """Makes one record for each item of a list. The item takes the list's place."""

    field: str
    # A field for the item's position.
    index: str | None = None
    keep_empty: bool = True


@dataclass(frozen=True)
class Distinct:
    """Passes on the first record with each key. With no keys, all fields are compared."""

    keys: Sequence[str] = ()
    _: KW_ONLY
    within: str | None = None
    count: int | None = None
    nulls_match: bool = False


@dataclass(frozen=True)
class Window:
    type: Literal["Tumbling", "Hopping", "Session"]
    _: KW_ONLY
    size: str | None = None
    slide: str | None = None
    gap: str | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        needed = _WINDOW_LENGTHS[self.type]
        if tuple(name for name in ("size", "slide", "gap") if getattr(self, name)) != needed:
            raise ValueError(f"a {self.type} window takes {' and '.join(needed)}, and no other length")
        if self.gap and self.time_zone is not None:
            raise ValueError("a Session window is the same in every zone, and takes no timeZone")

    def call(self, table: str, keys: Sequence[str]) -> str:
        lengths = (microseconds(getattr(self, name)) for name in _WINDOW_LENGTHS[self.type])
        zone = [] if self.time_zone is None else [literal(self.time_zone)]
        arguments = [table, *(f"to_microseconds({each})" for each in lengths), *(keys if self.gap else zone)]
        return f"{_WINDOW_FUNCTIONS[self.type]}({', '.join(arguments)})"


@dataclass(frozen=True)
class Aggregate:
    """Emits a record for each group: of each window as it closes, or of the whole run."""

    group_by: Sequence[str]
    # Each `expr` is an aggregate, such as sum(total).
    fields: Sequence[Compute]
    window: Window | None = None

    @property
    def bounds(self) -> tuple[str, ...]:
        return (WINDOW_START, WINDOW_END) if self.window else ()

    def windowed(self) -> "Query | None":
        """With a window, it is the same as this query."""
        if self.window is None:
            return None
        keys = list(map(identifier, self.group_by))
        fields = [f"{enclosed(each.expr)} AS {identifier(each.name)}" for each in self.fields]
        items = ", ".join([*self.bounds, *(f"{key} AS {key}" for key in keys), *fields])
        groups = ", ".join([*self.bounds, *keys])
        return Query(f"SELECT {items} FROM {self.window.call(_RECORDS, keys)} GROUP BY {groups}")


@dataclass(frozen=True)
class JoinedInput:
    name: str
    keys: Sequence[str]
    required: bool = True


@dataclass(frozen=True)
class JoinedField:
    name: str
    input: str
    source: str


@dataclass(frozen=True)
class Join:
    """Emits a record for each combination of records, one from each input, whose keys are equal."""

    inputs: Sequence[JoinedInput]
    # With none, the output has the fields of all inputs.
    fields: Sequence[JoinedField] = ()
    _: KW_ONLY
    within: str | None = None
    nulls_match: bool = False

    @property
    def shared_keys(self) -> tuple[str, ...]:
        """Those that have the same name in every input."""
        alike = zip(*(each.keys for each in self.inputs), strict=True)
        return tuple(names[0] for names in alike if len({name.lower() for name in names}) == 1)


@dataclass(frozen=True)
class LookedUp:
    name: str
    source: str
    default: str | bool | int | float | None = None


@dataclass(frozen=True)
class Lookup:
    """Sets fields from the matching rows of the stage's own dataset."""

    # Each as (field of the record, column of the rows).
    keys: Sequence[tuple[str, str]]
    # With none, each column that is not a key is added.
    fields: Sequence[LookedUp] = ()
    emits_each_match: bool = False
    # Whether `fields` are simply the columns that the rows have, and change when those do.
    adds_all: bool = False


@dataclass(frozen=True)
class Query:
    """One SELECT, whose tables are the stage's inputs."""

    text: str


RecordOperation = (
    Compute | Cast | Filter | Check | Route | Project | Drop | Rename | RenameAll | Mask | Flatten | Parse
)
BatchOperation = ParseXml | Unnest | Distinct | Aggregate | Join | Lookup | Query
Operation = RecordOperation | BatchOperation
Plan = Sequence[Operation]


def expressions_in(operation: Operation) -> list[str]:
    """Those that it evaluates on each record."""
    match operation:
        case Compute(expr=text) | Filter(text) | Check(text):
            return [text]
        case Route(lanes):
            return [condition for _, condition in lanes]
        case Mask(expr=expr, when=when):
            return [text for text in (expr, when) if text]
    return []


def is_per_record(plan: Plan) -> bool:
    return all(isinstance(each, RecordOperation) for each in plan)


def for_table(plan: Plan, table: str | None) -> Plan:
    """What applies to the records of a table, or of none."""
    return [each for each in plan if not isinstance(each, Mask) or names_table(each.table, table)]


def names_table(pattern: str | None, table: str | None) -> bool:
    """Without a pattern, every record is meant."""
    if pattern is None or table is None:
        return pattern is None
    # Only * and ? are special, since a table's name may have brackets in it.
    return fnmatchcase(table.lower(), pattern.lower().replace("[", "[[]"))


def drops_text(parse: Parse | ParseXml) -> bool:
    names = {column.name.lower() for column in parse.columns}
    return bool(names) and not parse.keep and parse.field.lower() not in names


def input_name(lane: str) -> str:
    """What a stage's options may call an input: case does not matter, and `_` may stand for `-`."""
    return lane.lower().replace("-", "_")
