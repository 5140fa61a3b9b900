"""Cuts a recipe into directives, and reads their arguments in both of Wrangler's spellings.

The older is `set-column total price * 2`, and the newer `set-column :total exp:{price * 2};`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import duckdb

from headrace import sql
from headrace.translate import GapError, java
from headrace.translate.parsing import QUOTED
from headrace.translate.quoting import quoted

_WORD = re.compile(rf"(?:{QUOTED})(?=\s|$)|\S+")
_COLUMNS = re.compile(r"[^\s,]+(?:\s*,\s*[^\s,]+)*")
_BRACE = re.compile(rf"{QUOTED}|[{{}}]", re.DOTALL)
_BLOCK = re.compile(r"exp\s*:\s*\{")
_MOST_DIRECTIVES = 2000
_LONGEST = 20_000
_SED = re.compile(r"s([^\w\s\\])((?:\\.|(?!\1)[^\\])+)\1((?:\\.|(?!\1)[^\\])*)\1([gIi]*)")


@dataclass(frozen=True)
class Directive:
    line: int
    name: str
    arguments: str

    def __str__(self) -> str:
        return f"{self.name} {self.arguments}".rstrip()


def parse_recipe(recipe: str) -> list[Directive]:
    """Raises GapError. Whether a directive's arguments make sense shows when they are read."""
    directives = []
    for number, text in _statements(recipe):
        name, arguments = [*text.removesuffix(";").split(maxsplit=1), "", ""][:2]
        if name == "set" and (older := re.match(r"(columns?)\s+(.*)", arguments, re.DOTALL)):
            name, arguments = f"set-{older[1]}", older[2]
        directives.append(Directive(number, name, arguments.strip()))
    if len(directives) > _MOST_DIRECTIVES:
        raise GapError(f"the recipe has more than {_MOST_DIRECTIVES} directives")
    return directives


def _statements(recipe: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(recipe.split("\n"), 1)
    for number, line in lines:
        text = line.strip()
        if text in ("", ";") or text.startswith(("//", "#")):
            continue
        while len(text) <= _LONGEST and (block := _BLOCK.search(text)) and not _closing(text, block.end()):
            if (more := next(lines, None)) is None:
                raise GapError(f"line {number}: exp:{{ is not closed")
            text += "\n" + more[1].strip()
        if len(text) > _LONGEST:
            raise GapError(f"line {number}: the directive has more than {_LONGEST} characters")
        yield number, text


def _closing(text: str, start: int) -> int | None:
    depth = 1
    for found in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if depth == 0:
            return found.start()
    return None


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


class Arguments:
    """Each method takes the next argument, or raises GapError. One with a default may be left out."""

    def __init__(self, text: str) -> None:
        self._left = text

    def word(self, default: str | None = None) -> str:
        if not self._left and default is not None:
            return default
        return _unquoted(self._take(_WORD))

    def number(self, default: int | None = None) -> int:
        word = self.word(None if default is None else str(default))
        if not re.fullmatch(r"[0-9]{1,9}", word):
            raise GapError(f"'{word}' stands where a whole number belongs")
        return int(word)

    def flag(self, *, default: bool = False) -> bool:
        if (word := self.word(str(default)).lower()) not in ("true", "false"):
            raise GapError(f"'{word}' stands where true or false belongs")
        return word == "true"

    def column(self) -> str:
        return _column(self.word())

    def columns(self) -> list[str]:
        return [_column(each.strip()) for each in self._take(_COLUMNS).split(",")]

    def rest(self) -> str:
        return _unquoted(self._take(re.compile(r".+", re.DOTALL)))

    def expression(self) -> str:
        """It may hold macros."""
        block = _BLOCK.match(self._left)
        if block and (end := _closing(self._left, block.end())):
            text, self._left = self._left[block.end() : end], self._left[end + 1 :].lstrip()
        else:
            text, self._left = self._left, ""
        return text

    def end(self) -> None:
        if self._left:
            raise GapError("it has more arguments than are translated")

    def _take(self, pattern: re.Pattern[str]) -> str:
        if not (found := pattern.match(self._left)):
            raise GapError("an argument is missing")
        if macro := re.search(r"\$\{([^{}]*)\}", found[0]):
            raise GapError(f"this argument cannot be a parameter here; import with --param {macro[1]}=VALUE")
        self._left = self._left[found.end() :].lstrip()
        return found[0]


def _column(word: str) -> str:
    if not (name := word.removeprefix(":")):
        raise GapError("a column's name is empty")
    return name


@dataclass(frozen=True)
class Sed:
    """The `s/PATTERN/REPLACEMENT/FLAGS` of find-and-replace and columns-replace."""

    pattern: str
    replacement: str
    flags: str

    @staticmethod
    def read(script: str) -> "Sed":
        if not (found := _SED.fullmatch(script)):
            raise GapError("of sed, only s/PATTERN/REPLACEMENT/ with the flags g and I is translated")
        return Sed(java.regex(found[2]), java.replacement(found[3]), found[4].lower())

    def sql(self, text: str) -> str:
        arguments = [self.pattern, self.replacement, *[self.flags] * bool(self.flags)]
        return f"regexp_replace({text}, {', '.join(map(quoted, arguments))})"

    def apply(self, text: str) -> str:
        """By DuckDB too, so that a name comes out as it will in a run."""
        values = [text, self.pattern, self.replacement, self.flags]
        try:
            with sql.parser() as connection:
                return str(connection.execute("SELECT regexp_replace(?, ?, ?, ?)", values).fetchall()[0][0])
        except duckdb.Error as error:
            raise GapError(f"its replacement is refused: {sql.first_line(error)}") from None
