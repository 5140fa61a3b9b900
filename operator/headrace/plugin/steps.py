"""What a stage does to each record alone, as steps of SQL.

The engine fuses the steps of adjacent stages into one query, and finds the records that fail.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from headrace.plugin.tables import TableInfo


class Fields(dict[str, str]):
    """Each input field and its DuckDB type."""

    def __init__(self, types: Mapping[str, str], table: TableInfo | None = None) -> None:
        super().__init__(types)
        self.table = table

    @property
    def table_name(self) -> str | None:
        return self.table.name if self.table else None

    def is_number_as_text(self, name: str) -> bool:
        """Whether its source has it as a decimal, for which Arrow has no type that is wide enough."""
        own = dict(self.table.types).get(name, "") if self.table and name not in self.table.odd else ""
        return self.get(name) == "VARCHAR" and own.startswith(("numeric", "decimal")) and "[" not in own


@dataclass(frozen=True)
class Failure:
    """What an error record says when a step fails. It quotes no value."""

    code: str
    message: str

    @classmethod
    def of_expression(cls, sql: str) -> "Failure":
        return cls("ExpressionFailed", f"cannot evaluate {as_written(sql)}")


@dataclass(frozen=True)
class Assign:
    """Sets a field, in its place if it exists. Later steps see the new value."""

    name: str
    sql: str
    failure: Failure
    # Fail, too, where a value would become NULL.
    keeps_values: bool = False


@dataclass(frozen=True)
class Require:
    """Makes an error of each record for which the condition is not true."""

    sql: str
    failure: Failure
    # Set if the condition is only that this field has a value, which one that a log left out does.
    field: str | None = None


@dataclass(frozen=True)
class Attempt:
    """Makes an error of each record for which the expression cannot be evaluated."""

    sql: str
    failure: Failure


@dataclass(frozen=True)
class Keep:
    """Drops each record for which the condition is not true."""

    sql: str
    failure: Failure


@dataclass(frozen=True)
class Project:
    """Leaves exactly these fields, as (new name, input field). Record metadata stays."""

    fields: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Branch:
    """Sends each record to the lanes whose condition is true, or else to `otherwise`. A last step."""

    lanes: tuple[tuple[str, Keep], ...]
    otherwise: str
    first_match_only: bool = False


Step = Assign | Require | Attempt | Keep | Project | Branch


def refusing_odd_values(fields: Fields) -> list[Step]:
    """For a destination whose columns have types: one odd row must not turn a column into text."""
    types, odd = (dict(fields.table.types), fields.table.odd) if fields.table else ({}, ())
    problem = (
        "'{}' has a value that only the source's own {} can hold. To keep it, convert the field to VARCHAR"
    )
    return [
        Require("false", Failure("OddValue", problem.format(name, types[name])))
        for name in odd
        if name in types
    ]


def as_written(sql: str) -> str:
    """An expression for a message, with its parameters as the user wrote them."""
    return re.sub(r"getvariable\('([\w.]+)'\)", r"${\1}", sql)
