"""Decodes JSON Lines a block of whole lines at a time, and JSON documents a piece at a time.

A document is an array of records, or objects one after another. Its records are only found here, and then
decoded as lines, so both forms infer the same types and neither is held in memory whole.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from headrace.plugin.batch import absent_in
from headrace.stages.formats.decoder import Decoded, Decoder, Places, Problem, Reading, UnreadableError
from headrace.stages.formats.fields import Declared
from headrace.stages.formats.json import values as json_values
from headrace.stages.formats.json.records import JsonRecords, TooSparseError

_SAMPLE_LINES = 20

# It only finds where a value ends; `len` spares it the making of numbers.
_SCANNER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\ufeff]|\]\s*\[)*")
_AROUND_KEY = re.compile(r"[\s,:]*")


class JsonLinesDecoder(Decoder):
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._records = JsonRecords(Declared.of(reading.config), reading.covered)

    def take(self, buffer: bytes, *, final: bool) -> Decoded:
        length = buffer.rfind(b"\n") + 1
        # A last line without a line break is whole if it parses. If not, its rest may yet come.
        if final and isinstance(json_values.parse(buffer[length:]), dict):
            length = len(buffer)
        try:
            return self.decode(buffer[:length]) if length else Decoded(0)
        except TooSparseError as error:
            *_, rest = buffer.split(b"\n", error.most_records)
            return self.take(buffer[: len(buffer) - len(rest)], final=False)

    def why_left(self, rest: bytes) -> str | None:
        if not rest.strip(b" \t\r\x1a"):
            return None
        cause = json_values.parse(rest)
        return cause if isinstance(cause, str) else "the line does not end"

    def decode(self, data: bytes) -> Decoded:
        # This searches with memchr, and takes a third of the time of count.
        line_breaks = len(data) - len(data.replace(b"\n", b""))
        lines = line_breaks + (not data.endswith(b"\n"))
        records, problems, self._reading.kinds = self._records.decode(data, lines, self._reading.kinds)
        if self._reading.config.columns and absent_in(records):
            sample = map(json_values.parse, data.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES])
            self._reading.offered = [name for each in sample if isinstance(each, dict) for name in each]
        gaps = refused = [problem.line for problem in problems]
        if records.num_rows + len(refused) < lines:
            gaps = sorted(set(range(lines)).difference(_lines(data, problems)))
        places = Places(lines, gaps, refused)
        return Decoded(len(data), records, problems, line_breaks, partial(_lines, data, problems), places)


def _lines(data: bytes, problems: Sequence[Problem]) -> list[int]:
    refused = {problem.line for problem in problems}
    lines = enumerate(data.split(b"\n"))
    return [number for number, line in lines if b"{" in line and number not in refused]


def open_json(reading: Reading, head: bytes) -> Decoder:
    """Many tools save JSON Lines as `.json`."""
    first, *rest = head.strip().split(b"\n", 1)
    is_lines = rest and isinstance(json_values.parse(first), dict) and not reading.config.records_field
    return JsonLinesDecoder(reading) if is_lines else JsonDocumentDecoder(reading, head)


class JsonDocumentDecoder(Decoder):
    has_lines = False

    def __init__(self, reading: Reading, head: bytes) -> None:
        self._lines = JsonLinesDecoder(reading)
        text = head.decode(errors="surrogateescape")
        start = len(text) - len(text.lstrip("\ufeff \t\r\n"))
        self._is_wrapped = bool(reading.config.records_field and text.strip())
        if reading.config.records_field and self._is_wrapped:
            start = _array_in(text, start, reading.config.records_field)
        self._in_array = text.startswith("[", start)
        self.start = len(_encoded(text[: start + self._in_array]))

    def take(self, buffer: bytes, *, final: bool) -> Decoded:
        text = buffer.decode(errors="surrogateescape")
        starts, records, end = [], [], 0
        while (start := _skip(_BETWEEN_RECORDS, text, end)) < len(text):
            if self._in_array and text[start] == "]":
                break
            # A number at the very end may have more digits to come.
            if (stop := _end_of_value(text, start)) is None or not (
                final or stop < len(text) or text[-1] == "}"
            ):
                break
            starts.append(start)
            records.append(text[start:stop].replace("\n", " "))
            end = stop
        length = len(_encoded(text[:end]))
        if not records:
            return Decoded(length)
        try:
            decoded = self._lines.decode(_encoded("\n".join(records)))
        except TooSparseError as error:
            return self.take(_encoded(text[: starts[error.most_records]]), final=True)
        problems, line, place = [], 0, 0
        for problem in decoded.problems:
            line, place = line + text.count("\n", place, starts[problem.line]), starts[problem.line]
            problems.append(
                replace(problem, line=line, message=problem.message.partition("; for an array")[0])
            )
        return Decoded(length, decoded.records, problems, places=decoded.places)

    def why_left(self, rest: bytes) -> str | None:
        # The closing bracket stays unread, so that an array which gains records is continued.
        rest = rest.strip(b", \t\r\n")
        if rest == b"]" * self._in_array or (self._is_wrapped and rest.startswith(b"]")):
            return None
        if rest.startswith((b"//", b"/*", b"#", b"```")):
            return "JSON has no comments or code fences, so the rest of the file is not read"
        return "the JSON is cut off or not valid from here on, so the rest of the file is not read"


def _array_in(text: str, start: int, field: str) -> int:
    """Where the array begins that the top object has under this key."""
    place = start + 1
    while text.startswith("{", start):
        key_start = _skip(_AROUND_KEY, text, place)
        if not text.startswith('"', key_start) or (key_end := _end_of_value(text, key_start)) is None:
            break
        place = _skip(_AROUND_KEY, text, key_end)
        if _SCANNER.decode(text[key_start:key_end]) == field and text.startswith("[", place):
            return place
        place = _end_of_value(text, place) or len(text)
    raise UnreadableError(f"recordsField: no array '{field}' begins in the first 64 KiB of the top object")


def _end_of_value(text: str, start: int) -> int | None:
    try:
        return _SCANNER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
