"""Parses text with `${...}` in it. The grammar is that of JSP 2.0, and a Name is a runtime parameter."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import NoReturn

from headrace.translate import GapError
from headrace.translate.parsing import (
    CONSTANTS,
    QUOTED,
    Call,
    Constant,
    Cursor,
    Name,
    Node,
    Operation,
    Token,
    java_token,
    precedence,
)

_TOKEN = re.compile(
    rf"""(?P<space>\s+)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?)
      | (?P<text>{QUOTED})
      | (?P<function>[A-Za-z_]\w*:[A-Za-z_]\w*(?=\s*\())
      | (?P<word>[A-Za-z_]\w*)
      | (?P<symbol>==|!=|<=|>=|&&|\|\||\$\{{|.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_LEVELS = precedence(("||",), ("&&",), ("==", "!="), ("<", ">", "<=", ">="), ("+", "-"), ("*", "/", "%"))


@contextmanager
def limited_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise GapError("it is nested too deeply") from None


@limited_depth()
def parse(text: str) -> list[Node]:
    """The parts of a text: a Constant for each stretch of plain text, and a tree for each `${...}`."""
    parts: list[Node] = []
    start = 0
    while (opening := text.find("${", start)) >= 0:
        parts += [Constant(text[start:opening])] if opening > start else []
        parser = _Parser(list(_tokens(text, opening + len("${"))), len(text) + 1)
        parts.append(parser.expression())
        start = parser.peek().position
        parser.expect("}")
    return [*parts, Constant(text[start:])] if text[start:] or not parts else parts


def _tokens(text: str, start: int) -> Iterator[Token]:
    """Up to the `}`, after which plain text goes on."""
    for found in _TOKEN.finditer(text, start):
        if found.lastgroup != "space":
            yield java_token(found)
        if found[0] == "}":
            return


class _Parser(Cursor):
    def expression(self) -> Node:
        condition: Node = self.binary(_LEVELS, self._unary, Operation)
        if not self.take("?"):
            return condition
        if_true = self.expression()
        self.expect(":")
        return Operation("?", (condition, if_true, self.expression()))

    def _unary(self) -> Node:
        if operator := self.take("!", "-", "empty"):
            return Operation(operator, (self._unary(),))
        operand = self._operand()
        if operator := self.take(".", "["):
            raise GapError(f"the operator '{operator}' is not translated; give record:value the whole path")
        return operand

    def _operand(self) -> Node:
        if self.sees("("):
            return self.enclosed(self.expression)
        if self.peek().kind in ("symbol", "end"):
            self.fail("a value")
        token = self.next()
        text = token.value
        if token.kind == "number":
            return Constant(int(text) if re.fullmatch(r"[0-9]{1,19}", text) else Decimal(text))
        if token.kind == "text":
            return Constant(re.sub(r"""\\(['"\\])""", r"\1", text[1:-1]))
        if self.take("("):
            return Call(text, self.until(")", self.expression, "',' or ')'"))
        return Constant(CONSTANTS[text]) if text in CONSTANTS else Name(text)

    def fail(self, wanted: str) -> NoReturn:
        token = self.peek()
        found = "the end" if token.kind == "end" else repr(token.value)
        raise GapError(f"expected {wanted} at column {token.position}, but found {found}")
