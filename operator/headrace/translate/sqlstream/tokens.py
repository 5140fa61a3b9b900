"""Splits a script into statements of tokens, and walks through one of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

from headrace.translate import GapError
from headrace.translate.parsing import Cursor, Token

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|//[^\n]*|/\*.*?\*/)
    |(?P<command>![A-Za-z][^\n]*)
    |(?P<text>(?:[uU]&)?'(?:[^']|'')*+')
    |(?P<name>"(?:[^"]|"")++")
    |(?P<open>['"].*|/\*.*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<word>[^\W\d][\w$]*)
    |(?P<symbol><>|!=|<=|>=|\|\||.)""",
    re.VERBOSE | re.DOTALL,
)
# In u&'...'. No text can hold a NUL or half a character.
_ESCAPE = re.compile(r"\\(?:(?!0000|[dD][89a-fA-F])([0-9a-fA-F]{4})|\\)")
# These never name a column or an alias unless they are in quotes.
_RESERVED = re.compile(
    "SELECT|FROM|WHERE|GROUP|HAVING|ORDER|WINDOW|WINDOWED|UNION|EXCEPT|INTERSECT|JOIN|INNER|LEFT|RIGHT|FULL"
    "|CROSS|NATURAL|ON|USING|OVER|AS|AND|OR|NOT|CASE|WHEN|THEN|ELSE|END|LIMIT|CREATE"
)


@dataclass(frozen=True)
class Statement:
    text: str
    tokens: tuple[Token, ...]

    @property
    def line(self) -> int:
        return self.tokens[0].position


def statements(script: str) -> Iterator[Statement]:
    tokens: list[Token] = []
    line, start, end = 1, 0, 0
    for found in _TOKEN.finditer(script):
        kind, text = found.lastgroup or "", found[0]
        if kind != "space" and text != ";":
            start, end = start if tokens else found.start(), found.end()
            tokens.append(Token(kind, _value(kind, text), line))
        if tokens and (text == ";" or tokens[0].kind == "command"):
            yield Statement(script[start:end], tuple(tokens))
            tokens = []
        line += text.count("\n")
    if tokens:
        yield Statement(script[start:end], tuple(tokens))


def _value(kind: str, text: str) -> str:
    """A word in upper case, and a name or a text without its quotes."""
    if kind == "text" and text[0] != "'":
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\\", _value(kind, text[2:]))
    if kind in ("text", "name"):
        return text[1:-1].replace(text[0] * 2, text[0])
    return text.upper() if kind == "word" else text.strip()


class SqlCursor(Cursor):
    """What it expects and does not find is a GapError with the line."""

    phrase_format = "{}"

    def __init__(self, tokens: tuple[Token, ...]) -> None:
        super().__init__(tokens, tokens[-1].position)

    def whole_number(self) -> int:
        is_whole = self.peek().kind == "number" and re.fullmatch("[0-9]{1,12}", self.peek().value)
        return int(self.next().value) if is_whole else self.fail("a whole number")

    def sees_name(self) -> bool:
        token = self.peek()
        return token.kind == "name" or (token.kind == "word" and not _RESERVED.fullmatch(token.value))

    def name(self) -> str:
        return self.next().value if self.sees_name() else self.fail("a name")

    def path(self) -> tuple[str, ...]:
        """It may end in `*`."""
        parts = [self.name()]
        while parts[-1] != "*" and self.take("."):
            parts.append(self.take("*") or self.name())
        return tuple(parts)

    def finish(self) -> None:
        if self.peek().kind != "end":
            self.fail("the statement's end")

    def fail(self, wanted: str) -> NoReturn:
        token = self.peek()
        # A text may be a password.
        called = {"end": "the end", "text": "a text", "open": "a quote or a comment that is not closed"}
        self.refuse(f"expected {wanted}, and found {called.get(token.kind, token.value[:40])}")

    def refuse(self, reason: str) -> NoReturn:
        raise GapError(f"line {self.peek().position}: {reason}")
