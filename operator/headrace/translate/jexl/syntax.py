"""Parses one JEXL expression.

A Name is a variable, or a macro with its `${`. A method is a Call of `.name` with its owner as the first
argument, and an array one of `[]`. An item or a member is the Operation `[`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import NoReturn

from headrace.translate import GapError, java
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

_NAMESPACES = (
    *("string", "strings", "math", "dq", "date", "datetime", "json", "decimal", "arithmetic"),
    *("escape", "bytes", "arrays", "ddl", "geo", "number", "logical"),
)
_TOKEN = re.compile(
    rf"""\s*(?:(?P<macro>\$\{{[^{{}}]*\}})
      | (?P<number>[0-9]{{1,30}}(?:\.[0-9]{{1,30}})?(?:[eE][+-]?[0-9]{{1,2}})?[lLdDfF]?(?!\w))
      | (?P<text>{QUOTED})
      | (?P<word>(?:(?:{"|".join(_NAMESPACES)}):(?=\w+\s*\())?[A-Za-z_]\w*)
      | (?P<symbol>&&|\|\||[=!][=~^$]|[<>]=|\?[:?]|[-+*/%<>!?:()\[\]{{}},.;]))""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_LEVELS = precedence(
    ("||",),
    ("&&",),
    ("==", "!="),
    ("<", "<=", ">", ">=", "=~", "!~", "=^", "!^", "=$", "!$"),
    ("+", "-"),
    ("*", "/", "%"),
)
_MOST_TOKENS = 2000
_DEEPEST = 60


def parse(text: str) -> Node:
    parser = _Parser(_tokens(text.rstrip()), len(text) + 1)
    tree = parser.statement()
    return tree if parser.peek().kind == "end" else parser.fail("its end")


def _tokens(text: str) -> list[Token]:
    tokens, at = list[Token](), 0
    while at < len(text):
        if not (found := _TOKEN.match(text, at)):
            raise GapError(f"the expression cannot be read from character {at + 1} on")
        if len(tokens) == _MOST_TOKENS:
            raise GapError(f"the expression has more than {_MOST_TOKENS} parts")
        tokens.append(java_token(found))
        at = found.end()
    return tokens


class _Parser(Cursor):
    _depth = 0

    def statement(self) -> Node:
        with self._nested():
            if self.take("{"):
                tree = self.statement()
                self.expect("}")
            elif self.take("if"):
                condition, then = self.enclosed(self._expression), self.statement()
                tree = Operation(
                    "?", (condition, then, self.statement() if self.take("else") else Constant(None))
                )
            else:
                self.take("return")
                tree = self._expression()
        self.take(";")
        return tree

    def _expression(self) -> Node:
        with self._nested():
            tree: Node = self.binary(_LEVELS, self._unary, Operation)
            if self.take("?"):
                then = self._expression()
                self.expect(":")
                return Operation("?", (tree, then, self._expression()))
            operator = self.take("?:", "??")
            return Operation(operator, (tree, self._expression())) if operator else tree

    def _unary(self) -> Node:
        prefixes = []
        while prefix := self.take("!", "-") or (self.peek(1).kind == "word" and self.take("empty", "size")):
            prefixes.append(prefix)
        tree = self._primary()
        while self.sees(".") or self.sees("["):
            tree = self._member(tree)
        for prefix in reversed(prefixes):
            tree = Call(prefix, (tree,)) if prefix.isalpha() else Operation(prefix, (tree,))
        return tree

    def _member(self, owner: Node) -> Node:
        if self.expect(".", "[") == "[":
            key = self._expression()
            self.expect("]")
            return Operation("[", (owner, key))
        name = self.of_kind("word", "a name")
        if self.take("("):
            return Call(f".{name}", (owner, *self.until(")", self._expression)))
        return Operation("[", (owner, Constant(name)))

    def _primary(self) -> Node:
        if self.sees("("):
            return self.enclosed(self._expression)
        if self.take("["):
            return Call("[]", self.until("]", self._expression))
        if self.peek().kind in ("symbol", "end"):
            self.fail("a value")
        token = self.next()
        if token.kind in ("text", "number"):
            return Constant(_unquoted(token.value) if token.kind == "text" else _number(token.value))
        if token.value in CONSTANTS:
            return Constant(CONSTANTS[token.value])
        return Call(token.value, self.until(")", self._expression)) if self.take("(") else Name(token.value)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise GapError(f"the expression is nested more than {_DEEPEST} deep")
        yield
        self._depth -= 1

    def fail(self, wanted: str) -> NoReturn:
        token = self.peek()
        found = {"text": "a text", "end": "its end"}.get(token.kind, f"'{token.value}'")
        raise GapError(f"the expression has {found} in place of {wanted}")


def _unquoted(token: str) -> str:
    """A backslash stays, as in `\\d`, unless it escapes the quote, itself or a control character."""
    known = {token[0]: token[0], "\\": "\\", "n": "\n", "t": "\t", "r": "\r"}
    return java.unescaped(token[1:-1], known, keeps_others=True)


def _number(token: str) -> int | Decimal:
    digits = token.rstrip("lL")
    if digits.isdigit() and digits != str(int(digits)):
        raise GapError(f"{digits} is an octal number, which is not translated")
    return int(digits) if digits.isdigit() else Decimal(digits.rstrip("dDfF"))
