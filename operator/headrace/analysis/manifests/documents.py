"""Builds JSON values from parser events, within limits, and notes the line of each field.

An unquoted word means what it does to kubectl, whose YAML is neither PyYAML's 1.1 nor 1.2. Unlike PyYAML it
reads `y` and `n` as booleans and `1e3` as a number, and it leaves dates and `12:30` as text.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from headrace.analysis.issues import Steps, issue
from headrace.analysis.manifests.problems import UnreadableError
from headrace.analysis.manifests.syntax import Event
from headrace.api.model import Json
from headrace.api.pipeline import Issue

MAX_DEPTH = 64
MAX_VALUES = 500_000
MAX_KEY_LENGTH = 1024
MAX_ALIAS_GROWTH = 4 * 2**20
# What a value weighs besides its text, so that aliases of empty lists count too.
_VALUE_WEIGHT = 8
_MAX_REMARKS = 1000
_TAG_PREFIX = "tag:yaml.org,2002:"
Scalar = None | bool | int | float | str


_INTEGER = re.compile(
    r"[-+]?(?:(?P<octal>0[0-7]+)|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]{0,18})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_INT64 = range(-(2**63), 2**63)


@dataclass
class Document:
    value: Json = field(default=None, repr=False)
    lines: dict[Steps, int] = field(default_factory=dict, repr=False)
    # These matter only if the document turns out to be one of ours.
    remarks: list[tuple[int, Issue]] = field(default_factory=list, repr=False)

    def line_of(self, path: str) -> int:
        """The line of the field or, if it is not written there, of the nearest one that holds it."""
        steps: Steps = ()
        value, rest = self.value, f".{path}"
        while (step := _first_step(rest, value)) is not None and (*steps, step) in self.lines:
            steps, value = (*steps, step), value[step]
            rest = rest[len(f"[{step}]" if isinstance(step, int) else f".{step}") :]
        return self.lines[steps]


def _first_step(path: str, value: Json) -> str | int | None:
    if isinstance(value, list) and (index := re.match(r"\[([0-9]{1,9})\]", path)):
        return int(index[1]) if int(index[1]) < len(value) else None
    if isinstance(value, dict) and path.startswith("."):
        # A key may itself have dots, as a label's has, so the longest that fits is meant.
        ends = [found.start() for found in re.finditer(r"[.\[]|\Z", path[: MAX_KEY_LENGTH + 2])]
        return next((path[1:end] for end in reversed(ends) if end and path[1:end] in value), None)
    return None


class _Anchored(NamedTuple):
    value: Json
    weight: int
    height: int


@dataclass
class DocumentBuilder:
    """One for each file, since the limits are a file's."""

    _events: Iterator[Event] = field(default_factory=lambda: iter(()))
    _document: Document = field(default_factory=Document)
    _anchors: dict[str, _Anchored] = field(default_factory=dict, repr=False)
    _values: int = 0
    _weight: int = 0
    _growth: int = 0
    _deepest: int = 0

    @property
    def exhausted(self) -> bool:
        return self._values > MAX_VALUES or self._growth > MAX_ALIAS_GROWTH

    def documents(self, events: Iterator[Event]) -> Iterator[Document]:
        self._events = events
        for event in events:
            self._document, self._anchors = Document(lines={(): event.line}), {}
            self._document.value = self._build(event, ())
            yield self._document

    def _build(self, event: Event, steps: Steps) -> Json:
        if event.kind == "alias":
            return self._follow(event, steps)
        self._values += 1
        if self._values > MAX_VALUES:
            raise UnreadableError(event.line, f"the file has more than {MAX_VALUES:,} values; split it")
        weight_before, deepest_before = self._weight, self._deepest
        self._weight += _VALUE_WEIGHT + len(event.text)
        self._deepest = 0
        self._reach(len(steps), event)
        value = self._content(event, steps)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                value, self._weight - weight_before, self._deepest - len(steps)
            )
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _follow(self, alias: Event, steps: Steps) -> Json:
        anchored = self._anchors.get(alias.text)
        if anchored is None:
            message = (
                "this alias names no earlier anchor in its document; text that starts with * needs quotes"
            )
            raise UnreadableError(alias.line, message)
        self._weight += anchored.weight
        self._growth += anchored.weight
        if self._growth > MAX_ALIAS_GROWTH:
            raise UnreadableError(
                alias.line, f"aliases add more than {MAX_ALIAS_GROWTH >> 20} MiB to the file"
            )
        self._reach(len(steps) + anchored.height, alias)
        return anchored.value

    def _reach(self, depth: int, event: Event) -> None:
        if depth > MAX_DEPTH:
            raise UnreadableError(event.line, f"this is nested more than {MAX_DEPTH} levels deep")
        self._deepest = max(self._deepest, depth)

    def _content(self, event: Event, steps: Steps) -> Json:
        if event.kind == "mapping":
            return self._mapping(steps)
        if event.kind != "list":
            return self._scalar(event, steps)
        items: list[Json] = []
        while (item := next(self._events)).kind != "end":
            self._document.lines[*steps, len(items)] = item.line
            items.append(self._build(item, (*steps, len(items))))
        return items

    def _scalar(self, event: Event, steps: Steps) -> Scalar:
        tag = (event.tag or "").removeprefix(_TAG_PREFIX)
        if tag not in ("", "str", "int", "float", "bool", "null"):
            self._remark(event, steps, "a bare ! starts a YAML tag, which has no meaning here; use quotes")
        if tag == "str" or (event.kind == "quoted" and not tag):
            return event.text
        value = _plain_value(event.text)
        if isinstance(value, float) and not math.isfinite(value):
            self._remark(event, steps, "Kubernetes cannot store infinity or NaN; put it in quotes")
            return event.text
        if doubt := surprise(event.text, value):
            # Elsewhere the field's type shows a mistake. These take any type, and it would end up as data.
            is_data = steps[:2] == ("spec", "parameters") or ("config" in steps and "records" in steps)
            self._remark(event, steps, doubt, warning=not is_data)
        elif "parameters" in steps and (doubt := _lost_zero(event.text, value)):
            self._remark(event, steps, doubt, warning=True)
        return value

    def _mapping(self, steps: Steps) -> dict[str, Json]:
        entries: dict[str, Json] = {}
        written: dict[str, int] = {}
        while (event := next(self._events)).kind != "end":
            if event.kind == "plain" and event.text == "<<":
                entries |= self._merged(event, steps, written)
                continue
            key = self._key(event, steps)
            if key in written:
                self._remark(event, (*steps, key), f"this key is already set on line {written[key]}")
            written[key] = self._document.lines[*steps, key] = event.line
            entries[key] = self._build(next(self._events), (*steps, key))
        return entries

    def _key(self, event: Event, steps: Steps) -> str:
        key = self._build(event, (*steps, event.text))
        if isinstance(key, str) and len(key) > MAX_KEY_LENGTH:
            raise UnreadableError(event.line, f"a key may have at most {MAX_KEY_LENGTH:,} characters")
        if key is None or isinstance(key, dict | list):
            self._remark(
                event, steps, "a key must be text; put it, or a value that starts with {{, in quotes"
            )
            return ""
        return _key_text(key)

    def _merged(self, event: Event, steps: Steps, written: dict[str, int]) -> dict[str, Json]:
        value = self._build(next(self._events), (*steps, "<<"))
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(each, dict) for each in sources):
            self._remark(event, steps, "<< merges a mapping, or a list of mappings")
            return {}
        merged = {key: item for each in reversed(sources) for key, item in each.items()}
        if overridden := [line for key, line in written.items() if key in merged]:
            message = f"put << first: only kubectl lets it override the key on line {overridden[0]}"
            self._remark(event, steps, message)
        return merged

    def _remark(self, event: Event, steps: Steps, message: str, *, warning: bool = False) -> None:
        remarks = self._document.remarks
        if not warning and len(remarks) >= 2 * _MAX_REMARKS:
            raise UnreadableError(event.line, f"{message}; the document has too many mistakes to read on")
        if not warning:
            remarks.append((event.line, issue("InvalidYaml", steps, message)))
        elif len(remarks) < _MAX_REMARKS:
            remarks.append((event.line, issue("AmbiguousValue", steps, message, "Warning")))


def _spellings(value: Scalar, *words: str) -> dict[str, Scalar]:
    return {each: value for word in words for each in (word, word.title(), word.upper())}


_WORDS = {
    **_spellings(None, "", "~", "null"),
    **_spellings(True, "true", "yes", "y", "on"),
    **_spellings(False, "false", "no", "n", "off"),
    **_spellings(math.inf, ".inf", "+.inf"),
    **_spellings(-math.inf, "-.inf"),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}


def _plain_value(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    # Go takes underscores anywhere in a number, but after a leading dot only between digits.
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])" if text[0] == "." else "_", "", text)
    if whole := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if whole["octal"] else 0)
        if number in _INT64:
            return number
        if 0 < number < 2**64:
            return float(number)
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        # On its way to the API server it becomes JSON, where 2.0 is written as 2.
        return int(Decimal(repr(real))) if real.is_integer() and abs(real) < 2**63 else real
    return text


def _key_text(value: Scalar) -> str:
    """JSON's keys are text."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def surprise(text: str, value: Scalar) -> str | None:
    """How the value may differ from what its author meant."""
    if isinstance(value, bool) and text.lower() not in ("true", "false"):
        return f"YAML reads {text} as {_key_text(value)}; write that, or put it in quotes for the text"
    if isinstance(value, int | float) and re.match(r"[-+]?0[0-9]", text):
        return "YAML reads digits with a leading zero as a number, in octal if it can; put them in quotes"
    if isinstance(value, float) and text.lstrip("+-").isdecimal():
        return "this number does not fit in 64 bits and loses digits; put it in quotes"
    return None


def _lost_zero(text: str, value: Scalar) -> str | None:
    """`1.10` is a fine price, but a lost version."""
    if isinstance(value, int | float) and re.fullmatch(r"[0-9]+\.[0-9]+0", text):
        return f"YAML reads {text} as the number {value}; write that, or put it in quotes for the text"
    return None
