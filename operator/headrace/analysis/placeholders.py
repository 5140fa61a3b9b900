"""`${name}` in one piece of text: spliced into plain text, and bound in SQL."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from headrace import sql
from headrace.api.model import Json
from headrace.api.wording import did_you_mean

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{(?:(?P<name>[^${}]*)\})?")
_SQL_TOKEN = re.compile(
    r"""(?P<comment>--[^\n\r]*|/\*)
      | (?P<quoted>[eE]'(?:[^'\\]|\\.|'')*+'? | '(?:[^']|'')*+'? | "(?:[^"]|"")*+"?)
      | (?P<fence>\$(?:[^\W\d]\w*)?\$)
      | (?P<code>\$\{(?:[^${}]*\})? | \w+ | .)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Unknown:
    """Stands for the value of a parameter that only a Job will give."""


@dataclass
class Expansion:
    """Fills in the placeholders of one text, and remembers what it met on the way."""

    values: Mapping[str, Json]
    # The code and the message of each.
    problems: list[tuple[str, str]] = field(default_factory=list)
    # The parameters whose values went into the result.
    used: list[str] = field(default_factory=list)
    # False when the result still has placeholders in it.
    complete: bool = True

    def value(self, text: str) -> Json:
        """A text that is one placeholder becomes that value, of whatever type."""
        whole = _PLACEHOLDER.fullmatch(text)
        if whole and whole["name"] is not None:
            return self.values[whole["name"]] if self._has_value(whole) else text
        return _PLACEHOLDER.sub(self._spliced, text)

    def sql(self, text: str) -> str:
        """No value enters the text, so no value can change what the SQL means."""
        parts: list[str] = []
        before = ""
        for kind, token in _sql_tokens(text):
            if kind == "quoted":
                parts.append(_PLACEHOLDER.sub(self._in_quotes, token))
            elif kind == "code" and (found := _PLACEHOLDER.fullmatch(token)):
                parts.append(self._bound(found, before, touches=bool(parts) and parts[-1] == before))
            else:
                parts.append(token)
            if kind != "comment" and not token.isspace():
                before = token
        return "".join(parts)

    def _spliced(self, found: re.Match[str]) -> str:
        if found[0] == "$${":
            return "${"
        if not self._has_value(found):
            return found[0]
        value = self.values[found["name"]]
        if isinstance(value, list | dict):
            self._refuse(
                "ParameterType", f"{found[0]} is a list or a mapping, so it cannot be part of a text"
            )
            return found[0]
        # The API server stores 2.0 as 2, and a path must not depend on which way the value came.
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return value if isinstance(value, str) else json.dumps(value)

    def _bound(self, found: re.Match[str], before: str, *, touches: bool) -> str:
        if not self._is_declared(found):
            return found[0]
        call = f"getvariable({sql.literal(found['name'])})"
        # INTERVAL takes a bare number, but anything else only in brackets.
        if before.lower() == "interval":
            return f"({call})"
        return f" {call}" if touches and re.fullmatch(r"\w+", before) else call

    def _in_quotes(self, found: re.Match[str]) -> str:
        if found[0] == "$${":
            return "${"
        if self._is_declared(found):
            self._refuse(
                "QuotedParameter",
                f"{found[0]} stands in quotes, but in SQL a parameter is a value and is never pasted in. "
                f"Leave the quotes out, and join texts with ||, as in 'a' || {found[0]}",
            )
        return found[0]

    def _has_value(self, found: re.Match[str]) -> bool:
        if not self._is_declared(found):
            return False
        if isinstance(self.values[found["name"]], Unknown):
            self.complete = False
            return False
        self.used.append(found["name"])
        return True

    def _is_declared(self, found: re.Match[str]) -> bool:
        name = found["name"]
        if name is None:
            self._refuse("InvalidPlaceholder", "'${' has no closing '}'; write '$${' for a literal '${'")
        elif name not in self.values:
            hint = did_you_mean(name.strip(), self.values) or (
                "; declare it in spec.parameters, or write '$${' for a literal '${'"
            )
            self._refuse("UnknownParameter", f"there is no parameter '{name}'{hint}")
        return name in self.values

    def _refuse(self, code: str, message: str) -> None:
        self.problems.append((code, message))
        self.complete = False


def _sql_tokens(text: str) -> Iterator[tuple[str | None, str]]:
    """Cuts SQL into comments, quoted parts and code. DuckDB's tokenizer would stop at a placeholder."""
    start = 0
    while found := _SQL_TOKEN.match(text, start):
        end = found.end()
        if found["fence"]:
            closing = text.find(found[0], end)
            inside = text[end:] if closing < 0 else text[end:closing]
            fence = "" if closing < 0 else found[0]
            yield from [("fence", found[0]), ("quoted", inside), ("fence", fence)]
            end += len(inside) + len(fence)
        else:
            end = _end_of_comment(text, start) if found[0] == "/*" else end
            yield found.lastgroup, text[start:end]
        start = end


def _end_of_comment(text: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(text)
