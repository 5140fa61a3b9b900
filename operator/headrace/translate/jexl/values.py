"""SQL with its type, which JEXL's operators go by."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

from headrace.translate import GapError
from headrace.translate.quoting import bare, quoted

# The type of a column that the export does not describe.
ANY = "ANY"
INTEGERS = ("SMALLINT", "INTEGER", "BIGINT")
_LONGEST = 50_000


@dataclass(frozen=True)
class Value:
    # An operand: if it opens with a bracket, it is all inside that.
    sql: str
    type: str = "VARCHAR"
    may_be_null: bool = True
    # What it is, if it was written as a text.
    literal: str | None = None

    def __post_init__(self) -> None:
        if len(self.sql) > _LONGEST:
            raise GapError("its SQL would be too long")

    @staticmethod
    def of(text: str) -> "Value":
        return Value(quoted(text), may_be_null=False, literal=text)

    @property
    def is_number(self) -> bool:
        return self.type in (*INTEGERS, "FLOAT", "DOUBLE") or bool(re.fullmatch(r"DECIMAL\(.*\)", self.type))

    @property
    def is_untyped(self) -> bool:
        return self.type in (ANY, "JSON")

    @property
    def result(self) -> str:
        return "CAST(NULL AS VARCHAR)" if self == NULL else bare(self.sql)

    @property
    def text(self) -> str:
        if self.type == "BLOB":
            return f"decode({bare(self.sql)})"
        return self.sql if self.type == "VARCHAR" else f"to_text({self.result})"

    @property
    def number(self) -> str:
        return self.sql if self.is_number else f"to_number({self.result})"

    @property
    def truth(self) -> str:
        """Never NULL."""
        if self.type == "BOOLEAN":
            return f"coalesce({bare(self.sql)}, false)" if self.may_be_null else self.sql
        if self.is_number:
            return f"(coalesce({bare(self.sql)}, 0) <> 0)"
        return f"(coalesce({self.text}, '') NOT IN ('', 'false'))"

    def cast(self, type_: str) -> "Value":
        """Of that type, or ready for a `convert` to it."""
        if type_ == "VARCHAR":
            return Value(self.text)
        if self.type == "JSON" and type_.endswith(("]", ")")) and not type_.startswith("DECIMAL"):
            return Value(f"json_transform({self.result}, to_json({quoted(type_)}))", type_)
        if self.type not in ("VARCHAR", "JSON"):
            return self
        if type_ == "BLOB":
            return Value(f"encode({self.text})", type_)
        if type_ == "BOOLEAN":
            return Value(f"if(trim({self.text}) <> '', lower({self.text}) = 'true', NULL)", type_)
        return Value(f"nullif(trim({self.text}), '')")


NULL = Value("NULL", "NULL")


def truth(sql: str) -> Value:
    return Value(sql, "BOOLEAN", may_be_null=False)


def of_one_type(*values: Value) -> tuple[list[str], str]:
    """A column has one type, where JEXL lets each record have its own."""
    present = [each for each in values if each != NULL]
    if len({each.type for each in present}) < 2:
        return [each.sql for each in values], present[0].type if present else "VARCHAR"
    if all(each.is_number or each.is_untyped for each in present):
        type_ = "BIGINT" if all(each.type in INTEGERS for each in present) else "DOUBLE"
        if any(each.is_number for each in present):
            return [each.sql if each == NULL else each.number for each in values], type_
    return [each.text for each in values], "VARCHAR"


class MacroSource(Protocol):
    """CDAP pastes its `${key}` into an expression before JEXL reads it. Here each is a value."""

    def are_in(self, text: str) -> bool: ...

    def sql(self, key: str) -> str: ...

    def sql_text(self, text: str) -> str: ...


class Scope(ABC):
    """What an expression's names mean."""

    macros: MacroSource

    @abstractmethod
    def get(self, name: str) -> Value: ...

    def remark(self, message: str) -> None:  # noqa: B027
        """Hears of a translation that differs for some values."""
