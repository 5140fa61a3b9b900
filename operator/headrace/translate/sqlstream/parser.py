"""Parses types, intervals and expressions, and on top of those SELECT."""

import re
from dataclasses import replace
from decimal import Decimal

from headrace.sql import literal
from headrace.translate.parsing import precedence
from headrace.translate.sqlstream.tokens import SqlCursor
from headrace.translate.sqlstream.tree import (
    UNITS,
    Call,
    Cast,
    Expr,
    Form,
    From,
    Interval,
    Item,
    Name,
    Query,
    Select,
    Text,
    Type,
    Window,
)

_TYPES = {
    **{name: name for name in ("BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "DATE", "TIME")},
    **dict.fromkeys(("DOUBLE PRECISION", "DOUBLE", "FLOAT"), "DOUBLE"),
    **dict.fromkeys(("CHARACTER VARYING", "CHAR VARYING", "VARCHAR", "CHARACTER", "CHAR"), "VARCHAR"),
    **dict.fromkeys(("DECIMAL", "DEC", "NUMERIC"), "DECIMAL"),
    **dict.fromkeys(("BINARY VARYING", "VARBINARY", "BINARY"), "BLOB"),
    "INT": "INTEGER",
    "REAL": "FLOAT",
    "TIMESTAMP": "TIMESTAMP",
}
_ALL_UNITS = ("YEAR", "MONTH", *UNITS)
_LOGIC = precedence(("OR",), ("AND",))
_ARITHMETIC = precedence(("||",), ("+", "-"), ("*", "/", "%"))
_SPELLINGS = {"/": "//", "!=": "<>"}
_TESTS = [f"IS {no}{what}" for no in ("NOT ", "") for what in ("NULL", "TRUE", "FALSE", "UNKNOWN")]
_COMPARISONS = ("=", "<>", "!=", "<=", ">=", "<", ">", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
_CLOCKS = ("CURRENT_ROW_TIMESTAMP", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "CURRENT_DATE")
_JOINS = (
    *(f"{side} {outer}JOIN" for side in ("LEFT", "RIGHT", "FULL") for outer in ("OUTER ", "")),
    *("INNER JOIN", "CROSS JOIN", "JOIN", ","),
)
_REFUSED = {
    "WINDOWED BY": "a stagger window has no counterpart; a tumbling or a session window comes nearest",
    "UNION": "only UNION ALL is translated",
    **{word: f"{word} is not translated" for word in ("EXCEPT", "INTERSECT", "NATURAL", "LIMIT")},
}


class ValueParser(SqlCursor):
    def type(self) -> Type:
        name = _TYPES[self.take(*_TYPES) or self.fail("a type")]
        sizes = self.listed(self.whole_number) if self.sees("(") else ()
        if self.take("CHARACTER SET"):
            self.name()
        if name == "DECIMAL":
            precision, scale, *_ = (*(sizes or (19,)), 0)
            return Type(f"DECIMAL({precision},{scale})")
        return Type(name, sizes[0] if sizes and name == "VARCHAR" else None)

    def interval(self) -> Expr:
        """What follows the word INTERVAL."""
        sign = self.take("-", "+") or ""
        text = sign + (
            self.next().value if self.peek().kind == "number" else self.of_kind("text", "a length")
        )
        first = self._unit()
        last = self._unit() if self.take("TO") else first
        units = _ALL_UNITS[_ALL_UNITS.index(first) : _ALL_UNITS.index(last) + 1]
        parts = re.split("[ :]", text.strip().lstrip("+-"))
        if len(parts) != len(units) or not all(
            re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,6})?", each) for each in parts
        ):
            self.refuse("this interval does not fit its units")
        if first not in UNITS:
            return Form(f"INTERVAL {literal(f'{text.strip()} {first}')}")
        length = int(sum(Decimal(part) * UNITS[unit] for part, unit in zip(parts, units, strict=True)))
        return Interval(-length if text.strip().startswith("-") else length)

    def length(self) -> int:
        self.expect("INTERVAL")
        found = self.interval()
        if not isinstance(found, Interval) or found.length < 0:
            self.refuse("a window's length must be in days or less, and not negative")
        return found.length

    def _unit(self) -> str:
        unit = self.take(*_ALL_UNITS) or self.fail("a unit of time")
        if self.sees("("):
            self.listed(self.whole_number)
        return unit

    def expression(self) -> Expr:
        return self.binary(_LOGIC, self._condition, _joined)

    def _condition(self) -> Expr:
        if self.take("NOT"):
            return Form("NOT {}", (self._condition(),))
        left = self._operand()
        while True:
            if test := self.take(*_TESTS):
                left = Form(f"{{}} {test.replace('UNKNOWN', 'NULL')}", (left,))
            elif sign := self.take(*_COMPARISONS):
                left = _joined(sign, (left, self._operand()))
            elif words := self.take(
                *(no + it for no in ("NOT ", "") for it in ("BETWEEN", "IN", "LIKE", "SIMILAR TO"))
            ):
                left = self._predicate(left, words)
            else:
                return left

    def _predicate(self, left: Expr, words: str) -> Expr:
        if words.endswith("IN"):
            items = self.listed(self.expression)
            return Form(f"{{}} {words} ({', '.join(['{}'] * len(items))})", (left, *items))
        right = self._operand()
        if words.endswith("TO"):
            call = Call("SIMILAR TO", (left, right))
            return Form("NOT {}", (call,)) if words.startswith("NOT") else call
        if third := self.expect("AND") if words.endswith("BETWEEN") else self.take("ESCAPE"):
            return Form(f"{{}} {words} {{}} {third} {{}}", (left, right, self._operand()))
        return Form(f"{{}} {words} {{}}", (left, right))

    def _operand(self) -> Expr:
        return self.binary(_ARITHMETIC, self._signed, _joined)

    def _signed(self) -> Expr:
        sign = self.take("-", "+")
        # Two minus signs in a row would start a comment.
        space = " " * self.sees("-")
        return Form(f"{sign}{space}{{}}", (self._signed(),)) if sign else self._primary()

    def _primary(self) -> Expr:
        if (constant := self._constant()) is not None:
            return constant
        if self.sees("SELECT") or self.sees("( SELECT"):
            self.refuse("a subquery in an expression is not translated")
        if self.sees("("):
            inner = self.enclosed(self.expression)
            if any(map(self.sees, UNITS)) and isinstance(inner, Form) and inner.template == "{} - {}":
                return Call("ELAPSED", inner.args, self._unit())
            return Form("({})", (inner,))
        if self.take("CASE"):
            return self._case()
        parts = self.path()
        return self._call(".".join(parts)) if self.sees("(") else Name(parts)

    def _constant(self) -> Expr | None:
        token, after = self.peek(), self.peek(1)
        if token.kind in ("number", "text"):
            return Form(self.next().value) if token.kind == "number" else Text(self.next().value)
        if word := self.take("NULL", "TRUE", "FALSE", *_CLOCKS):
            return Call(word) if word in _CLOCKS else Form(word)
        if after.kind == "text" and (word := self.take("TIMESTAMP", "DATE", "TIME")):
            return Form(f"{word} {{}}", (Text(self.next().value),))
        return self.interval() if self.take("INTERVAL") else None

    def _case(self) -> Expr:
        subject = () if self.sees("WHEN") else (self.expression(),)
        template, args = "CASE" + " {}" * len(subject), [*subject]
        while self.take("WHEN") or (len(args) == len(subject) and self.expect("WHEN")):
            tests = self.several(self.expression) if subject else (self.expression(),)
            self.expect("THEN")
            result = self.expression()
            template += " WHEN {} THEN {}" * len(tests)
            args += [each for test in tests for each in (test, result)]
        if self.take("ELSE"):
            template, args = template + " ELSE {}", [*args, self.expression()]
        self.expect("END")
        return Form(f"{template} END", tuple(args))

    def _call(self, name: str) -> Expr:
        call = self.enclosed(lambda: self._arguments(name))
        if not isinstance(call, Call):
            return call
        if self.take("FILTER ( WHERE"):
            call = replace(call, where=self.expression())
            self.expect(")")
        if self.take("FROM LAST", "FROM FIRST") if name == "NTH_VALUE" else None:
            self.refuse("NTH_VALUE is not translated")
        call = replace(call, ignores_nulls=self.take("IGNORE NULLS", "RESPECT NULLS") == "IGNORE NULLS")
        return replace(call, over=self.window()) if self.take("OVER") else call

    def _arguments(self, name: str) -> Expr:
        if name == "EXTRACT":
            unit = self._unit()
            self.expect("FROM")
            return Call(name, (self.expression(),), unit)
        if name == "TRIM":
            return self._trim()
        if self.sees(")") or self.take("*"):
            return Call(name)
        is_distinct = self.take("DISTINCT", "ALL") == "DISTINCT"
        args = [self._operand() if name == "POSITION" else self.expression()]
        if name == "CAST":
            self.expect("AS")
            return Cast(args[0], self.type())
        while self.take(",", "FROM", "FOR", "BY", "IN", "PLACING"):
            args.append(self.expression())
        return Call(name, tuple(args), self._unit() if self.take("TO") else None, is_distinct)

    def _trim(self) -> Expr:
        function = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(
            self.take("BOTH", "LEADING", "TRAILING") or "", "trim"
        )
        first = Text(" ") if self.sees("FROM") else self.expression()
        args = (self.expression(), first) if self.take("FROM") else (first, Text(" "))
        return Form(f"{function}({{}}, {{}})", args)

    def window(self) -> Window:
        return self.enclosed(self._window) if self.sees("(") else Window(self.name())

    def _window(self) -> Window:
        is_based = self.sees_name() and not any(map(self.sees, ("PARTITION", "RANGE", "ROWS")))
        base = self.name() if is_based else None
        partition = self.several(self.expression) if self.take("PARTITION BY") else ()
        order = self.several(self.expression) if self.take("ORDER BY") else ()
        self.take("ASC")
        if not (kind := self.take("RANGE", "ROWS")):
            return Window(base, partition, order)
        has_end = self.take("BETWEEN")
        start = self._bound(kind)
        end = self._bound(kind) if has_end and self.expect("AND") else 0
        if end is None:
            self.refuse("a window cannot end at UNBOUNDED PRECEDING")
        return Window(base, partition, order, (kind, start, end))

    def _bound(self, kind: str) -> int | None:
        if self.take("CURRENT ROW"):
            return 0
        amount = None if self.take("UNBOUNDED") else self.length() if kind == "RANGE" else self.whole_number()
        if self.sees("FOLLOWING"):
            self.refuse("a window that looks ahead is not translated")
        self.expect("PRECEDING")
        return amount


def _joined(operator: str, operands: tuple[Expr, Expr]) -> Expr:
    return Form(f"{{}} {_SPELLINGS.get(operator, operator)} {{}}", operands)


class QueryParser(ValueParser):
    def query(self) -> Query:
        named = self.several(self._named) if self.take("WITH") else ()
        selects = list(self._term())
        while self.take("UNION ALL"):
            selects += self._term()
        if refused := self.take(*_REFUSED):
            self.refuse(_REFUSED[refused])
        return Query(tuple(selects), named)

    def _named(self) -> tuple[str, Query]:
        name = self.name()
        self.expect("AS")
        return name, self.enclosed(self.query)

    def _term(self) -> tuple[Select, ...]:
        if not self.sees("("):
            return (self._select(),)
        inner = self.enclosed(self.query)
        return self.refuse("WITH inside parentheses is not translated") if inner.named else inner.selects

    def _select(self) -> Select:
        if self.sees("VALUES"):
            self.refuse("VALUES is not translated; an inline stage holds fixed records")
        self.expect("SELECT")
        self.take("STREAM")
        is_distinct = self.take("DISTINCT", "ALL") == "DISTINCT"
        items = self.several(self._item)
        self.expect("FROM")
        return Select(
            items,
            self._sources(),
            is_distinct,
            where=self.expression() if self.take("WHERE") else None,
            groups=self.several(self.expression) if self.take("GROUP BY") else (),
            having=self.expression() if self.take("HAVING") else None,
            windows=self.several(self._named_window) if self.take("WINDOW") else (),
            sort=self._sort() if self.take("ORDER BY") else None,
        )

    def _item(self) -> Item:
        return Item(Name(("*",))) if self.take("*") else Item(self.expression(), self._alias())

    def _alias(self) -> str | None:
        return self.name() if self.take("AS") or self.sees_name() else None

    def _named_window(self) -> tuple[str, Window]:
        name = self.name()
        self.expect("AS")
        return name, self.window()

    def _sort(self) -> tuple[Expr, int]:
        keys = self.several(self.expression)
        self.take("ASC")
        if len(keys) > 1 or not self.take("WITHIN"):
            self.refuse("ORDER BY is translated only with one key and WITHIN")
        return keys[0], self.length()

    def _sources(self) -> tuple[From, ...]:
        sources = [self._source()]
        while words := self.take(*_JOINS):
            side = words.split()[0]
            source = replace(self._source(), join=side if side in ("LEFT", "RIGHT", "FULL") else "INNER")
            if self.take("USING"):
                source = replace(source, using=self.listed(self.name))
            sources.append(replace(source, on=self.expression()) if self.take("ON") else source)
        return tuple(sources)

    def _source(self) -> From:
        if self.take("TABLE (", "STREAM (", "LATERAL"):
            self.refuse(f"the table function {'.'.join(self.path())} is not translated")
        source = self.enclosed(self.query) if self.sees("(") else self.path()
        window = self.window() if self.take("OVER") else None
        alias = self._alias()
        return From(source, alias, self.window() if not window and self.take("OVER") else window)
