"""What the parsers share: a cursor over tokens, precedence climbing, and the tree of a Java-like expression.

A language brings its own tokens, its levels of operators and the wording of its errors. Only words and
symbols are ever taken for a keyword or an operator, so a text such as 'AND' stays a text.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NoReturn, TypeVar

T = TypeVar("T")

# JSP's expression language and JEXL spell these alike.
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
CONSTANTS = {"true": True, "false": False, "null": None}
OPERATOR_WORDS = {"and": "&&", "or": "||", "not": "!", "div": "/", "mod": "%"}
OPERATOR_WORDS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

_KEYWORD_KINDS = ("word", "symbol")


@dataclass(frozen=True)
class Token:
    # `word`, `symbol`, `end`, or a kind of the language's own.
    kind: str
    value: str
    # What the language's errors point to: a line or a column.
    position: int


def java_token(found: re.Match[str]) -> Token:
    """Of the kind that its group is named for. An operator that is spelt as a word becomes its symbol."""
    kind = str(found.lastgroup)
    value, column = found[kind], found.start(kind) + 1
    return (
        Token("symbol", OPERATOR_WORDS[value], column)
        if value in OPERATOR_WORDS
        else Token(kind, value, column)
    )


def precedence(*loosest_first: Sequence[str]) -> dict[str, int]:
    return {operator: level for level, operators in enumerate(loosest_first) for operator in operators}


class Cursor(ABC):
    """Walks through tokens. A phrase is one or more words or symbols, with spaces between them."""

    # How an error names a phrase that it expected.
    phrase_format = "'{}'"

    def __init__(self, tokens: Sequence[Token], end: int) -> None:
        self._tokens, self._end, self._at = tokens, Token("end", "", end), 0

    @abstractmethod
    def fail(self, wanted: str) -> NoReturn:
        """Raises GapError, because the next token is not what is wanted."""

    def peek(self, ahead: int = 0) -> Token:
        at = self._at + ahead
        return self._tokens[at] if at < len(self._tokens) else self._end

    def next(self) -> Token:
        token, self._at = self.peek(), self._at + 1
        return token

    def sees(self, phrase: str) -> bool:
        found = ((self.peek(at), word) for at, word in enumerate(phrase.split()))
        return all(token.kind in _KEYWORD_KINDS and token.value == word for token, word in found)

    def take(self, *phrases: str) -> str | None:
        """The first of them that comes next."""
        phrase = next(filter(self.sees, phrases), None)
        self._at += len(phrase.split()) if phrase else 0
        return phrase

    def expect(self, *phrases: str) -> str:
        return self.take(*phrases) or self.fail(" or ".join(map(self.phrase_format.format, phrases)))

    def of_kind(self, kind: str, called: str) -> str:
        return self.next().value if self.peek().kind == kind else self.fail(called)

    def several(self, read: Callable[[], T]) -> tuple[T, ...]:
        """One or more, with commas between them."""
        items = [read()]
        while self.take(","):
            items.append(read())
        return tuple(items)

    def until(self, closing: str, read: Callable[[], T], wanted: str = "','") -> tuple[T, ...]:
        """None or more, and then the closing bracket."""
        items = () if self.sees(closing) else self.several(read)
        return items if self.take(closing) else self.fail(wanted)

    def enclosed(self, read: Callable[[], T]) -> T:
        self.expect("(")
        inner = read()
        self.expect(")")
        return inner

    def listed(self, read: Callable[[], T]) -> tuple[T, ...]:
        return self.enclosed(lambda: self.several(read))

    def binary(
        self,
        levels: Mapping[str, int],
        operand: Callable[[], T],
        join: Callable[[str, tuple[T, T]], T],
        loosest: int = 0,
    ) -> T:
        """Operands with operators between them. Those of one level group from the left."""
        left = operand()
        while self.peek().kind in _KEYWORD_KINDS and (level := levels.get(self.peek().value, -1)) >= loosest:
            left = join(self.next().value, (left, self.binary(levels, operand, join, level + 1)))
        return left


@dataclass(frozen=True)
class Constant:
    """A Decimal stands for a double."""

    value: str | int | Decimal | bool | None


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class Operation:
    """In its symbols, whichever way it was spelt. `?` has three operands, and `-` one or two."""

    operator: str
    operands: tuple["Node", ...]


Node = Constant | Name | Call | Operation


def walk(*trees: Node) -> Iterator[Node]:
    for tree in trees:
        yield tree
        yield from walk(*getattr(tree, "arguments", ()), *getattr(tree, "operands", ()))
