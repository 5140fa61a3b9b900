"""What a stage does to each record of one shape, as steps of SQL.

A relational plan is lowered to these once the fields and their types are known. The engine fuses the steps of
adjacent stages into one query, and finds the records that fail.
"""

import re
from dataclasses import dataclass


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


def as_written(sql: str) -> str:
    """An expression for a message, with its parameters as the user wrote them."""
    return re.sub(r"getvariable\('([\w.]+)'\)", r"${\1}", sql)
