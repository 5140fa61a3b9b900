"""Binds a stage's steps to the fields of its input. Both evaluators run what comes out of here."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations, islice, product
from typing import Literal

import duckdb
import pyarrow as pa

from headrace import sql
from headrace.api.errors import StageError
from headrace.plugin.batch import METADATA
from headrace.plugin.tables import TableInfo
from headrace.sql import expressions
from headrace.sql.casts import NULL_TYPE
from headrace.sql.fields import find_field
from headrace.sql.members import Members, find_members
from headrace.sql.steps import Assign, Attempt, Branch, Failure, Keep, Project, Require, Step

# A field without a value so far has no type, and `year(NULL)` is ambiguous. Any type that binds will do.
_TYPES_TO_TRY = (None, "VARCHAR", "TIMESTAMP", "BIGINT", "DOUBLE", "VARCHAR[]")
_MOST_GUESSES = 500
_LANE_PREFIX = "_hr_lane_"


@dataclass(frozen=True)
class Term:
    """One expression, bound."""

    # The expression with its absent members replaced, and as it is evaluated.
    source: str
    sql: str
    # The field behind each name that it reads, and the constant that stands in for each absent one.
    fields: Mapping[str, str]
    constants: Mapping[str, str]
    type: str

    def aliases(self, columns: Mapping[str, str]) -> list[str]:
        """Select items that put its names in scope, given the column that holds each field."""
        values = {name: columns[field] for name, field in self.fields.items()} | dict(self.constants)
        return [f"{value} AS {sql.identifier(name)}" for name, value in values.items()]


@dataclass(frozen=True)
class Evaluation:
    """Evaluates a term for each record. Where that throws, the record fails."""

    term: Term
    failure: Failure
    target: str | None = None
    # What else the value decides: not true fails or drops the record, or NULL for a value fails it.
    test: Literal["Require", "Keep", "KeepsValues"] | None = None


@dataclass(frozen=True)
class Projection:
    """Each output field and its input field, or None for NULL."""

    fields: Mapping[str, str | None]


@dataclass
class Program:
    """One stage's work on one shape of input."""

    stage: str
    output: dict[str, str]
    operations: list[Evaluation | Projection] = field(default_factory=list)
    # For a branch: the boolean field that says, for each lane, which records go there.
    lanes: dict[str, str] = field(default_factory=dict)
    otherwise: str | None = None
    # The lanes that take no record of this table, and so are not told of an empty load either.
    closed: frozenset[str] = frozenset()
    # The table that its output is of, if the input was of one.
    table: TableInfo | None = None
    # Fields that it reads: those that the input has, and those that it lacks.
    found: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)
    # The members of structs that it reads, such as `address.zip`, which are in one of those too.
    members: set[str] = field(default_factory=set)
    # Each field that enters it, and its type.
    input: tuple[tuple[str, str], ...] = ()


class Binder:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def fields_of(self, schema: pa.Schema) -> dict[str, str]:
        if not schema.names:
            return {}
        # Fields that differ only in case are distinct to Arrow, and not to DuckDB.
        empty = schema.empty_table().rename_columns([f"c{index}" for index in range(len(schema))])
        return dict(zip(schema.names, map(str, self._connection.from_arrow(empty).types), strict=True))

    def bind(self, stage: str, steps: Iterable[Step], fields: Mapping[str, str]) -> Program:
        program = Program(stage, output=dict(fields), input=tuple(fields.items()))
        for step in steps:
            for simple in _branch_as_assignments(step, program) if isinstance(step, Branch) else [step]:
                program.operations.append(self._operation(simple, program))
        return program

    def _operation(
        self, step: Assign | Require | Attempt | Keep | Project, program: Program
    ) -> Evaluation | Projection:
        match step:
            case Project():
                return _projection(step, program)
            case Assign():
                term = self._term(step.sql, step.failure, program)
                failure = _with_limit(step.failure, term)
                existing = find_field(step.name, program.output)
                test: Literal["KeepsValues"] | None = (
                    "KeepsValues" if step.keeps_values and existing else None
                )
                if step.keeps_values:
                    _look_up(step.name, program)
                program.output[existing or step.name] = term.type
                return Evaluation(term, failure, existing or step.name, test)
            case Attempt():
                return Evaluation(self._term(step.sql, step.failure, program), step.failure)
            case _:
                term = self._term(_is_true(step.sql), step.failure, program)
                return Evaluation(term, step.failure, test="Keep" if isinstance(step, Keep) else "Require")

    def _term(self, expression: str, failure: Failure, program: Program) -> Term:
        try:
            names = {name.lower(): name for name in expressions.referenced_fields(expression)}.values()
            found = {name: _look_up(name, program) for name in names}
            typed = {
                name: field for name, field in found.items() if field and program.output[field] != NULL_TYPE
            }
            types = {name: program.output[field] for name, field in typed.items()}
            members = find_members(expression, dict.fromkeys(names, NULL_TYPE) | types)
            _note_members(members, program)
            expression = members.sql
            untyped = [*members.stand_ins, *(name for name in names if name not in typed)]
            constants, relation = self._bind(expression, types, untyped)
            own_type = str(relation.types[0])
            (arrow_type,) = self.fields_of(sql.fetch(relation).schema).values()
        except (duckdb.Error, expressions.InvalidSqlError) as error:
            known = ", ".join(
                f"{name} is {type_}" for name, type_ in program.output.items() if name in program.found
            )
            raise StageError(
                f"{failure.message}: {sql.first_line(error)}" + (f" ({known})" if known else ""),
                reason="InvalidExpression",
            ) from None
        # Some types change on their way through Arrow (a UUID becomes text). They must within a query, too.
        text = sql.enclosed(expression)
        return Term(
            expression,
            text if own_type == arrow_type else f"CAST({text} AS {arrow_type})",
            typed,
            constants,
            arrow_type,
        )

    def _bind(
        self, expression: str, typed: Mapping[str, str], untyped: list[str]
    ) -> tuple[dict[str, str], duckdb.DuckDBPyRelation]:
        errors = []
        for guesses in _guesses(len(untyped)):
            constants = {
                name: f"CAST(NULL AS {guess})" if guess else "NULL"
                for name, guess in zip(untyped, guesses, strict=True)
            }
            values = {name: f"CAST(NULL AS {type_})" for name, type_ in typed.items()} | constants
            scope = ", ".join(
                ["1", *(f"{value} AS {sql.identifier(name)}" for name, value in values.items())]
            )
            # In a CASE on a column, as it will run. That refuses unnest() and aggregates.
            value = f"CASE WHEN _hr_alive THEN {sql.enclosed(expression)} END"
            query = f"SELECT {value} FROM (SELECT true AS _hr_alive, {scope}) LIMIT 0"
            try:
                return constants, self._connection.sql(query)
            except duckdb.BinderException as error:
                errors.append(error)
        raise errors[0]


def _with_limit(failure: Failure, term: Term) -> Failure:
    """DuckDB keeps a product of decimals within 18 digits, which an ordinary amount may not fit."""
    if not (
        term.type.startswith("DECIMAL(18,") and "*" in term.source and failure.code == "ExpressionFailed"
    ):
        return failure
    limit = f"the result must fit {term.type}, unless you cast a factor to 38 digits, as in x::DECIMAL(38,6)"
    return replace(failure, message=f"{failure.message}; {limit}")


def _guesses(count: int) -> Iterable[tuple[str | None, ...]]:
    """Types for so many fields: all alike, and then mixed, as `year(a) + b` needs."""
    alike = [(guess,) * count for guess in _TYPES_TO_TRY]
    mixed = (
        tuple(dict(zip(places, types, strict=True)).get(place) for place in range(count))
        for typed in range(1, count + 1)
        for places in combinations(range(count), typed)
        for types in product(_TYPES_TO_TRY[1:], repeat=typed)
    )
    return dict.fromkeys([*alike, *islice(mixed, _MOST_GUESSES)])


def _note_members(members: Members, program: Program) -> None:
    for path, is_present in members.paths.items():
        (program.found if is_present else program.absent).add(path)
        program.members.add(path)


def _is_true(condition: str) -> str:
    return f"{sql.enclosed(condition)} IS TRUE"


def _look_up(name: str, program: Program) -> str | None:
    found = find_field(name, program.output)
    if found:
        program.found.add(found)
    elif name not in METADATA:
        program.absent.add(name)
    return found


def _projection(step: Project, program: Program) -> Projection:
    fields = {name: _look_up(source, program) for name, source in step.fields}
    fields |= {name: name for name in program.output if name in METADATA and name not in fields}
    # On a changelog, a filter before it is a branch that has yet to be taken.
    fields |= {name: name for name in program.lanes.values()}
    program.output = {
        name: program.output[source] if source else NULL_TYPE for name, source in fields.items()
    }
    return Projection(fields)


def _branch_as_assignments(branch: Branch, program: Program) -> Iterator[Assign]:
    program.otherwise = branch.otherwise
    for index, (lane, condition) in enumerate(branch.lanes):
        matches = _is_true(condition.sql)
        if branch.first_match_only and program.lanes:
            matches = f"CASE WHEN {' OR '.join(program.lanes.values())} THEN false ELSE {matches} END"
        program.lanes[lane] = f"{_LANE_PREFIX}{index}"
        yield Assign(program.lanes[lane], matches, condition.failure)
