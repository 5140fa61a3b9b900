"""A translated operand, and the language's coercions of it."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from headrace.translate import GapError
from headrace.translate.quoting import bare, quoted

# Only the data tells the type of a `field`. A `document` is a map or a list, as JSON.
Kind = Literal["null", "boolean", "number", "text", "time", "field", "document"]
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


@dataclass(frozen=True)
class Value:
    """As SQL that can be an operand without brackets. A boolean that is NULL counts as false."""

    sql: str
    kind: Kind
    constant: str | int | Decimal | None = None

    @classmethod
    def of(cls, constant: str | int | Decimal | bool | None) -> "Value":
        if constant is None:
            return cls("NULL", "null")
        if isinstance(constant, bool):
            return cls(str(constant).lower(), "boolean")
        if isinstance(constant, str):
            return cls(quoted(constant), "text", constant)
        text = str(constant) if isinstance(constant, int) else f"{constant}::DOUBLE"
        return cls(f"({text})" if text.startswith("-") else text, "number", constant)

    @property
    def numeral(self) -> int | Decimal | None:
        """The number that a constant is, or spells."""
        if not isinstance(self.constant, str):
            return self.constant
        if re.fullmatch(r"[+-]?[0-9]{1,19}|", self.constant):
            return int(self.constant or 0)
        return Decimal(self.constant) if _NUMBER.fullmatch(self.constant) else None

    def written(self, what: str) -> str:
        if not isinstance(self.constant, str):
            raise GapError(f"{what} must be written out as text")
        return self.constant

    def as_result(self) -> str:
        return bare(self.as_boolean() if self.kind == "boolean" else self.sql)

    def as_text(self) -> str:
        if self.kind == "text":
            return self.sql
        if isinstance(self.constant, int):
            return quoted(str(self.constant))
        if self.kind == "time":
            return f"strftime({self.sql}, '%a %b %d %H:%M:%S UTC %Y')"
        return "NULL::VARCHAR" if self.kind == "null" else f"to_text({self.as_result()})"

    def as_string(self) -> str:
        """For a function, which gets the empty text in place of null."""
        is_set = self.constant is not None or self.sql.startswith(("${", "concat("))
        return self.as_text() if is_set else f"coalesce({self.as_text()}, '')"

    def as_number(self) -> str:
        if self.kind in ("number", "null"):
            return self.sql
        if self.numeral is not None:
            return Value.of(self.numeral).sql
        if self.kind not in ("field", "text") or self.constant is not None:
            raise GapError(f"{self.sql} is used as a number")
        return f"to_number({self.sql})"

    def as_operand(self) -> str:
        """In arithmetic, null is 0."""
        return self.as_number() if self.constant is not None else f"coalesce({bare(self.as_number())}, 0)"

    def as_integer(self) -> str:
        is_whole = isinstance(self.numeral, int)
        return self.as_number() if is_whole else f"CAST(trunc({self.as_operand()}) AS BIGINT)"

    def as_time(self) -> str:
        return self.sql if self.kind == "time" else f"to_time({self.sql})"

    def as_condition(self) -> str:
        if self.kind in ("number", "time", "document"):
            raise GapError(f"the {self.kind} {self.sql} is used as a condition")
        return self.sql if self.kind == "boolean" else f"(lower({self.as_text()}) = 'true')"

    def as_boolean(self) -> str:
        return self.sql if self.sql in ("true", "false") else f"({self.as_condition()} IS TRUE)"

    def as_json(self) -> str:
        return self.sql if self.kind == "document" else f"to_json({self.as_result()})"


def of_one_type(first: Value, second: Value) -> tuple[str, str, Kind]:
    """A column has one type, where the language lets each record have its own."""
    kinds = {first.kind, second.kind} - {"null"}
    if len(kinds) < 2:
        kind = kinds.pop() if kinds else "null"
        return first.as_result(), second.as_result(), kind
    if "document" in kinds:
        return first.as_json(), second.as_json(), "document"
    if kinds == {"field", "number"}:
        return first.as_number(), second.as_number(), "number"
    if kinds == {"field", "time"}:
        return first.as_time(), second.as_time(), "time"
    if kinds == {"field", "boolean"}:
        return f"CAST({first.as_result()} AS BOOLEAN)", f"CAST({second.as_result()} AS BOOLEAN)", "boolean"
    return first.as_text(), second.as_text(), "text"
