"""Decodes a file of JSON Lines, a block of whole lines at a time."""

from collections.abc import Sequence
from functools import partial

from headrace.plugin.batch import absent_in
from headrace.stages.connectors.files.read.decoding import Decoded, Decoder, Reading
from headrace.stages.connectors.files.read.places import Places
from headrace.stages.formats import json_values
from headrace.stages.formats.declared import Declared
from headrace.stages.formats.json_records import JsonRecords, TooSparseError
from headrace.stages.formats.problems import Problem

_SAMPLE_LINES = 20


class JsonLines(Decoder):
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
