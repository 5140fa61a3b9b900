"""Parses text with `${...}` in it by precedence climbing. The grammar is that of JSP 2.0."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from headrace.translate.java import UntranslatableError


@dataclass(frozen=True)
class Constant:
    """A Decimal stands for a double."""

    value: str | int | Decimal | bool | None


@dataclass(frozen=True)
class Name:
    """A runtime parameter."""

    name: str


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class Operation:
    """In its signs, whichever way it was spelt. `?` has three operands, and `-` one or two."""

    operator: str
    operands: tuple["Node", ...]


Node = Constant | Name | Call | Operation

_TOKEN = re.compile(
    r"""(?P<space>\s+)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?)
      | (?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
      | (?P<function>[A-Za-z_]\w*:[A-Za-z_]\w*(?=\s*\())
      | (?P<word>[A-Za-z_]\w*)
      | (?P<sign>==|!=|<=|>=|&&|\|\||\$\{|.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "gt": ">", "le": "<=", "ge": ">="}
_SIGNS |= {"and": "&&", "or": "||", "not": "!", "div": "/", "mod": "%", "empty": "empty"}
_CONSTANTS = {"true": True, "false": False, "null": None}
_LOOSEST_FIRST = (("||",), ("&&",), ("==", "!="), ("<", ">", "<=", ">="), ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {sign: level for level, signs in enumerate(_LOOSEST_FIRST) for sign in signs}


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse(text: str) -> list[Node]:
    """The parts of a text: a Constant for each stretch of plain text, and a tree for each `${...}`."""
    try:
        return _parts(text)
    except RecursionError:
        raise UntranslatableError("it is nested too deeply") from None


def _parts(text: str) -> list[Node]:
    parts: list[Node] = []
    start = 0
    while (opening := text.find("${", start)) >= 0:
        parts += [Constant(text[start:opening])] if opening > start else []
        parser = _Parser(text, opening + len("${"))
        parts.append(parser.expression())
        if parser.next.text != "}":
            raise _unexpected(parser.next, "'}'")
        start = parser.next.column
    return [*parts, Constant(text[start:])] if text[start:] or not parts else parts


def walk(*trees: Node) -> Iterator[Node]:
    for tree in trees:
        yield tree
        yield from walk(*getattr(tree, "arguments", ()), *getattr(tree, "operands", ()))


def _tokens(text: str, start: int) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text, start):
        if found[0] in _SIGNS:
            yield _Token("sign", _SIGNS[found[0]], found.start() + 1)
        elif found.lastgroup != "space":
            yield _Token(str(found.lastgroup), found[0], found.start() + 1)
    yield _Token("end", "", len(text) + 1)


class _Parser:
    def __init__(self, text: str, start: int) -> None:
        self._tokens = _tokens(text, start)
        self.next = next(self._tokens)

    def expression(self) -> Node:
        condition = self._binary(0)
        if not self._accept("?"):
            return condition
        if_true = self.expression()
        self.expect(":")
        return Operation("?", (condition, if_true, self.expression()))

    def expect(self, sign: str) -> None:
        if not self._accept(sign):
            raise _unexpected(self.next, f"'{sign}'")

    def _binary(self, loosest: int) -> Node:
        left = self._unary()
        while _PRECEDENCE.get(self.next.text, -1) >= loosest:
            sign = self._take().text
            left = Operation(sign, (left, self._binary(_PRECEDENCE[sign] + 1)))
        return left

    def _unary(self) -> Node:
        if self.next.text in ("!", "-", "empty"):
            return Operation(self._take().text, (self._unary(),))
        operand = self._operand()
        if self.next.text in (".", "["):
            raise UntranslatableError(
                f"the operator '{self.next.text}' is not translated; give record:value the whole path"
            )
        return operand

    def _operand(self) -> Node:
        token = self._take()
        if token.kind == "number":
            return Constant(
                int(token.text) if re.fullmatch(r"[0-9]{1,19}", token.text) else Decimal(token.text)
            )
        if token.kind == "text":
            return Constant(re.sub(r"""\\(['"\\])""", r"\1", token.text[1:-1]))
        if token.kind in ("function", "word") and self._accept("("):
            return Call(token.text, self._arguments())
        if token.kind == "word":
            return Constant(_CONSTANTS[token.text]) if token.text in _CONSTANTS else Name(token.text)
        if token.text != "(":
            raise _unexpected(token, "a value")
        inner = self.expression()
        self.expect(")")
        return inner

    def _arguments(self) -> tuple[Node, ...]:
        arguments: list[Node] = []
        while not self._accept(")"):
            if arguments and not self._accept(","):
                raise _unexpected(self.next, "',' or ')'")
            arguments.append(self.expression())
        return tuple(arguments)

    def _accept(self, sign: str) -> bool:
        return self.next.text == sign and bool(self._take())

    def _take(self) -> _Token:
        token, self.next = self.next, next(self._tokens, self.next)
        return token


def _unexpected(token: _Token, wanted: str) -> UntranslatableError:
    found = "the end" if token.kind == "end" else repr(token.text)
    return UntranslatableError(f"expected {wanted} at column {token.column}, but found {found}")
