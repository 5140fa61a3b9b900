"""Checksums of a table behind stages, without reading its rows whole.

Where the source is sure to give the same values, the stages are written in its own SQL. That list is short:
exact numbers, text by its bytes, and dates. A row for which the two might still disagree, as by NaN or an
overflow, is doubtful. Its range is read, and the engine runs the stages on it.

Otherwise only the columns that stages read or make are fetched. The others come as one hash a row.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import duckdb
import pyarrow as pa

from headrace import sql
from headrace.operations.verify.checksums import Sums
from headrace.operations.verify.lineage import Lineage
from headrace.operations.verify.suspects import short_hash
from headrace.plugin.binding import Evaluation, Projection
from headrace.sql import expressions
from headrace.sql.expressions import Node
from headrace.sql.metadata import TABLE
from headrace.stages.database.comparing import AnyHashing, ColumnType, Kind
from headrace.stages.database.read.source import TableSource

_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64}
_MOMENTS = ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
_MOMENT = re.compile(r"[1-9]\d{3}-\d\d-\d\d( \d\d:\d\d(:[0-5]\d(\.\d{1,6})?)?(\+00)?)?", re.ASCII)
_ORDERS = {"LESSTHAN": "<", "GREATERTHAN": ">", "LESSTHANOREQUALTO": "<=", "GREATERTHANOREQUALTO": ">="}
_TESTS = {
    "EQUAL": "{} = {}",
    "NOTEQUAL": "{} <> {}",
    **{name: f"{{}} {sign} {{}}" for name, sign in _ORDERS.items()},
}
# DuckDB's decimals have 38 digits. MySQL's have 65, of which 30 may follow the point.
_DIGITS, _LARGEST, _MOST_DECIMALS = 38, 10**34, 30
_LONGEST_SQL = 20_000
# For each row: its range and its database's hash, and then the texts of the fields that were fetched.
Rows = Sequence[pa.Array]


class Formula(NamedTuple):
    sql: str
    # None if it is NULL in every row.
    kind: Kind | None
    # DuckDB's, and the largest magnitude of a number.
    type: str = ""
    largest: Fraction = Fraction()
    # The text of a constant.
    constant: str | None = None


@dataclass
class Pushed:
    # For the fields that do not pass untouched.
    formulas: dict[str, Formula] = field(default_factory=dict)
    conditions: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


class _UnprovedError(Exception):
    pass


def push_down(
    lineage: Lineage, database: AnyHashing, table: TableSource, types: Mapping[str, ColumnType]
) -> Pushed | None:
    """None unless all of it can be said: even a field that is dropped again may fail its record."""
    translator = _Translator(lineage, database, table, types)
    try:
        for operation in lineage.operations:
            translator.apply(operation)
    except (_UnprovedError, duckdb.Error):
        return None
    return translator.pushed


class _Translator:
    def __init__(
        self, lineage: Lineage, database: AnyHashing, table: TableSource, types: Mapping[str, ColumnType]
    ) -> None:
        self.pushed = Pushed()
        self._lineage, self._database, self._table, self._types = lineage, database, table, types
        self._forms = database.forms()
        self._copies = {name: name for name in types}
        # What the names in the current expression stand for.
        self._scope: dict[str, Formula] = {}

    def apply(self, operation: Evaluation | Projection) -> None:
        formulas = self.pushed.formulas
        if isinstance(operation, Projection):
            pairs = operation.fields.items()
            self._copies = {name: self._copies[old] for name, old in pairs if old and old in self._copies}
            self.pushed.formulas = {name: formulas[old] for name, old in pairs if old and old in formulas}
            return
        term = operation.term
        _require(not (term.constants or expressions.is_volatile(term.source)))
        self._scope = {name.lower(): self._field(own) for name, own in term.fields.items()}
        formula = self._of(expressions.parse(term.source))
        if operation.test == "Keep":
            self.pushed.conditions.append(formula.sql)
        else:
            _require(operation.test is None and (formula.kind is None or formula.type == term.type))
            _require(operation.target not in (None, TABLE))
            self._copies.pop(operation.target or "", None)
            formulas[operation.target or ""] = formula._replace(type=term.type, constant=None)

    def _field(self, name: str) -> Formula:
        if name in self.pushed.formulas:
            return self.pushed.formulas[name]
        if name == TABLE:
            return Formula(self._text(self._table.info.name), "Text", "VARCHAR")
        _require(name in self._copies)
        column = self._copies[name]
        type_ = self._lineage.types[column]
        kind, found = _kind(type_), self._database.operand(self._table, column, self._types[column])
        if not (found and kind == found.kind):
            raise _UnprovedError
        self._doubt(found.doubt)
        return Formula(
            found.sql, kind, type_, max(map(abs, _range(type_))) if kind == "Number" else Fraction()
        )

    def _doubt(self, condition: str | None) -> None:
        if condition and condition not in self.pushed.doubts:
            self.pushed.doubts.append(condition)

    def _form(self, name: str, *operands: str) -> str:
        _require(name in self._forms)
        return self._forms[name].format(*operands)

    def _text(self, text: str) -> str:
        _require("\0" not in text)
        return self._form("text", self._database.literal(text))

    def _of(self, node: Node) -> Formula:
        if not expressions.names_in(node):
            return self._constant(node)
        formula = self._translated(node)
        _require(len(formula.sql) < _LONGEST_SQL)
        return formula._replace(sql=f"({formula.sql})")

    def _translated(self, node: Node) -> Formula:
        name = node["type"].removeprefix("COMPARE_").removeprefix("OPERATOR_")
        match node["class"]:
            case "COLUMN_REF" if len(node["column_names"]) == 1:
                _require(node["column_names"][0].lower() in self._scope)
                return self._scope[node["column_names"][0].lower()]
            case "COMPARISON":
                return _test(self._compared(name, node["left"], node["right"]))
            case "BETWEEN" if name == "BETWEEN":
                _require_exact_together([self._of(node[each]) for each in ("input", "lower", "upper")])
                low = self._compared("GREATERTHANOREQUALTO", node["input"], node["lower"])
                return _test(f"{low} AND {self._compared('LESSTHANOREQUALTO', node['input'], node['upper'])}")
            case "CONJUNCTION":
                word = f" {name.removeprefix('CONJUNCTION_')} "
                return _test(word.join(map(self._condition, node["children"])))
            case "OPERATOR":
                return self._operator(name, node)
            case "CASE":
                checks = node["case_checks"]
                *results, other = both = [
                    self._of(each) for each in (*(each["then_expr"] for each in checks), node["else_expr"])
                ]
                whens = " ".join(
                    f"WHEN {self._condition(check['when_expr'])} THEN {result.sql}"
                    for check, result in zip(checks, results, strict=True)
                )
                return self._one_of(f"CASE {whens} ELSE {other.sql} END", both, node)
            case "CAST":
                value, type_ = self._of(node["child"]), self._type(node)
                if type_ == value.type and value.kind:
                    return value
                _require(type_ == "VARCHAR" and value.kind == "Number" and _is_whole(value.type))
                return Formula(self._form("digits", value.sql), "Text", type_)
            case "FUNCTION" if len(node["qualified_name"]["path"]) == 1:
                arguments = [self._of(each["expression"]) for each in node["arguments"]]
                return self._call(node["function_name"].lower(), arguments, node)
        raise _UnprovedError

    def _operator(self, name: str, node: Node) -> Formula:
        first, *others = node["children"]
        match name:
            case "NOT":
                return _test(f"NOT {self._condition(first)}")
            case "IS_NULL" | "IS_NOT_NULL":
                return _test(f"{self._of(first).sql} {name.replace('_', ' ')}")
            case "IN" | "NOT_IN":
                # DuckDB gives the whole list one type.
                _require_exact_together([self._of(each) for each in node["children"]])
                tests = " OR ".join(self._compared("EQUAL", first, each) for each in others)
                return _test(tests if name == "IN" else f"NOT ({tests})")
            case "COALESCE":
                values = [self._of(each) for each in node["children"]]
                return self._one_of(f"COALESCE({', '.join(each.sql for each in values)})", values, node)
        raise _UnprovedError

    def _condition(self, node: Node) -> str:
        formula = self._of(node)
        _require(formula.kind == "Boolean")
        return formula.sql

    def _compared(self, name: str, *nodes: Node) -> str:
        left, right = map(self._of, nodes)
        if left.kind == "Moment" and right.kind == "Text" and nodes[1]["class"] == "CONSTANT":
            _require(left.type != "DATE" or " " not in (right.constant or ""))
            right = self._moment(right.constant or "", left.type)
        _require(left.kind is not None and left.kind == right.kind)
        _require_exact_together([left, right])
        _require(name not in _ORDERS or left.kind in ("Number", "Moment"))
        pair = [self._form("exact", each.sql) if each.kind == "Text" else each.sql for each in (left, right)]
        if name.endswith("DISTINCT_FROM"):
            return f"({'' if name.startswith('NOT') else 'NOT '}({self._form('same', *pair)}))"
        _require(name in _TESTS)
        return f"({_TESTS[name].format(*pair)})"

    def _one_of(self, text: str, values: Sequence[Formula], node: Node) -> Formula:
        type_ = self._type(node)
        kind = _kind(type_)
        _require(kind != "Moment" and {each.kind for each in values} - {None} == {kind})
        _require_exact_together(values)
        largest = max(each.largest for each in values)
        if kind == "Number":
            _require(_decimals(type_) >= max(_decimals(each.type) for each in values if each.kind))
            self._doubt_beyond(type_, [Formula(text, kind, type_, largest)])
        return Formula(text, kind, type_, largest)

    def _call(self, name: str, arguments: Sequence[Formula], node: Node) -> Formula:
        texts, kinds = [each.sql for each in arguments], [each.kind for each in arguments]
        if kinds == ["Number", "Number"]:
            return self._arithmetic(name, *arguments, type_=self._type(node))
        last = arguments[-1].constant
        if kinds == ["Text"] and name in ("sha256", "lower", "upper"):
            # Beyond ASCII, each has its own tables of letters.
            self._doubt(None if name == "sha256" else self._form("beyond_ascii", *texts))
            return Formula(self._form(name, *texts), "Text", "VARCHAR")
        _require(kinds == ["Text", "Text"])
        if name == "||" or (name == "rtrim" and last == " "):
            return Formula(self._form(name, *texts), "Text", "VARCHAR")
        _require(name in ("~~", "!~~") and last is not None)
        return _test(f"{'NOT ' * (name == '!~~')}({self._form('like', *texts)})")

    def _arithmetic(self, sign: str, left: Formula, right: Formula, *, type_: str) -> Formula:
        decimals = [_decimals(each.type) for each in (left, right)]
        is_remainder = sign == "%" and _is_whole(type_) and Decimal(right.constant or 0) > 0
        _require(_kind(type_) == "Number" and (sign in ("+", "-", "*") or is_remainder))
        _require(_decimals(type_) == (sum(decimals) if sign == "*" else max(decimals)) <= _MOST_DECIMALS)
        largest = left.largest * right.largest if sign == "*" else left.largest + right.largest
        _require(largest < _LARGEST)
        # In a type so wide that the source itself cannot overflow.
        wide = "whole" if _is_whole(type_) and max(largest, left.largest) < 2**63 else "decimal"
        first, second = (
            self._form(wide, each.sql) if _is_whole(each.type) else each.sql for each in (left, right)
        )
        result = Formula(f"({first} {sign} {second})", "Number", type_, largest)
        self._doubt_beyond(type_, [result, left, right])
        return result

    def _doubt_beyond(self, type_: str, values: Sequence[Formula]) -> None:
        """DuckDB fails a record whose numbers do not fit."""
        low, high = map(int, _range(type_))
        for each in values:
            if low == 0 or each.largest > high:
                self._doubt(f"{each.sql} NOT BETWEEN {low} AND {high}")

    def _type(self, node: Node) -> str:
        names = (f"CAST(NULL AS {each.type}) AS {sql.identifier(name)}" for name, each in self._scope.items())
        query = f"SELECT {expressions.render(node)} FROM (SELECT {', '.join(names)}) LIMIT 0"
        return str(self._lineage.connection.sql(query).types[0])

    def _constant(self, node: Node) -> Formula:
        query = f"SELECT typeof(x), CAST(x AS VARCHAR) FROM (SELECT {expressions.render(node)}) AS one (x)"
        ((type_, text),) = self._lineage.connection.execute(query).fetchall()
        if text is None:
            return Formula("NULL", None, type_)
        match kind := _kind(type_):
            case "Number":
                _require(_decimals(type_) <= _MOST_DECIMALS)
                return Formula(f"({Decimal(text):f})", kind, type_, abs(Fraction(text)), text)
            case "Boolean":
                return _test(text.upper())
            case "Text":
                return Formula(self._text(text), kind, type_, constant=text)
            case "Moment":
                return self._moment(text, type_)
        raise _UnprovedError

    def _moment(self, text: str, type_: str) -> Formula:
        """DuckDB reads it first, so that the source is given no day that does not exist."""
        _require(bool(_MOMENT.fullmatch(text)))
        self._lineage.connection.execute(f"SELECT CAST({sql.literal(text)} AS {type_})").fetchall()
        return Formula(self._form("moment", self._database.literal(text)), "Moment", type_)


def _require(is_proved: bool) -> None:
    if not is_proved:
        raise _UnprovedError


def _test(condition: str) -> Formula:
    return Formula(condition, "Boolean", "BOOLEAN")


def _kind(type_: str) -> Kind:
    if _is_whole(type_) or re.fullmatch(r"DECIMAL\(\d+,\d+\)", type_):
        return "Number"
    kinds: dict[str, Kind] = {"VARCHAR": "Text", "BOOLEAN": "Boolean", **dict.fromkeys(_MOMENTS, "Moment")}
    return kinds.get(type_, "Other")


def _is_whole(type_: str) -> bool:
    return type_.removeprefix("U") in _BITS


def _decimals(type_: str) -> int:
    return 0 if _is_whole(type_) else int(type_[:-1].split(",")[1])


def _range(type_: str) -> tuple[Fraction, Fraction]:
    if bits := _BITS.get(type_.removeprefix("U")):
        low = 0 if type_.startswith("U") else -(2 ** (bits - 1))
        return Fraction(low), Fraction(low + 2**bits - 1)
    high = Fraction(10 ** int(type_[len("DECIMAL(") :].split(",")[0]) - 1, 10 ** _decimals(type_))
    return -high, high


def _require_exact_together(values: Sequence[Formula]) -> None:
    """DuckDB must have one type that holds all of these numbers."""
    if types := [each.type for each in values if _kind(each.type) == "Number"]:
        whole = max(len(str(int(_range(each)[1]))) for each in types)
        _require(whole + max(map(_decimals, types)) <= _DIGITS)


def sums_of(batches: Iterable[Rows]) -> Sums:
    """Where no field was fetched, they are those that a database computes."""
    counts, totals = Counter[int](), Counter[int]()
    with duckdb.connect(config={"threads": "1", "autoinstall_known_extensions": "false"}) as connection:
        for columns in batches:
            names = [f"c{place}" for place in range(len(columns))]
            row_hash = short_hash(names[1:]) if names[2:] else "c1::BIGINT"
            query = f"SELECT c0, count(*), sum({row_hash})::VARCHAR FROM batch GROUP BY c0"
            connection.register("batch", pa.table(list(columns), names))
            for place, count, total in connection.execute(query).fetchall():
                counts[int(place)] += count
                totals[int(place)] += int(total)
    return {place: (count, totals[place]) for place, count in counts.items()}
