"""The bodies of messages as a table, in each format."""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.plugin.batch import Batch
from headrace.stages.formats.decoder import MALFORMED, NOT_UTF8
from headrace.stages.formats.fields import Declared
from headrace.stages.formats.json import values as json_values
from headrace.stages.formats.json.records import JsonRecords
from headrace.stages.formats.kinds import Kinds
from headrace.stages.messages import syslog
from headrace.stages.messages.config import BODY_FIELD

NOT_TEXT = "the message is not UTF-8; for other bytes, set format: raw"


class Refusal(NamedTuple):
    code: str
    message: str


class Parsed(NamedTuple):
    # One for each body that was not refused, in order.
    records: Batch | None
    refused: dict[int, Refusal]


def json_problem(body: bytes) -> str | None:
    found = json_values.parse(body) if body.strip() else "the message is empty"
    return _reworded(found) if isinstance(found, str) else None


class JsonBodies:
    def __init__(self, declared: Declared, covered: Container[str] = ()) -> None:
        self._records = JsonRecords(declared, covered)
        self.kinds: Kinds = {}

    def parse(self, bodies: Sequence[bytes | None]) -> Parsed:
        """A message without a body, such as a tombstone, is a record of NULLs."""
        lines, places, refused = [], [], {}
        for place, body in enumerate(bodies):
            line = b"{}" if body is None else body.strip(b" \t\r\n")
            # The decoder reads lines. Unless each is one object, two messages could pass for one record.
            if not (line.startswith(b"{") and line.endswith(b"}")) or b"\n" in line or b"\r" in line:
                if problem := json_problem(line):
                    refused[place] = Refusal(MALFORMED, problem)
                    continue
                line = line.replace(b"\n", b" ").replace(b"\r", b" ")
            lines.append(line)
            places.append(place)
        if not lines:
            return Parsed(None, refused)
        records, problems, self.kinds = self._records.decode(b"\n".join(lines), len(lines), self.kinds)
        refused |= {places[each.line]: Refusal(each.code, _reworded(each.message)) for each in problems}
        return Parsed(records, refused)


def parse_raw(bodies: Sequence[bytes | None]) -> Parsed:
    return Parsed(pa.table({BODY_FIELD: pa.array(bodies, pa.binary())}), {})


def parse_text(bodies: Sequence[bytes | None]) -> Parsed:
    try:
        return Parsed(pa.table({BODY_FIELD: pa.array(bodies, pa.binary()).cast(pa.string())}), {})
    except pa.ArrowInvalid:
        return _one_by_one(bodies, lambda text: {BODY_FIELD: text}, pa.schema({BODY_FIELD: pa.string()}))


def parse_syslog(bodies: Sequence[bytes | None]) -> Parsed:
    return _one_by_one(bodies, syslog.parse, syslog.SCHEMA)


def _one_by_one(
    bodies: Sequence[bytes | None], parse: Callable[[str], dict[str, Any] | str], schema: pa.Schema
) -> Parsed:
    rows, refused = [], {}
    for place, body in enumerate(bodies):
        try:
            row = {} if body is None else parse(body.decode())
        except UnicodeDecodeError:
            row = NOT_TEXT
        if isinstance(row, str):
            refused[place] = Refusal(MALFORMED, row)
        else:
            rows.append(row)
    return Parsed(pa.Table.from_pylist(rows, schema), refused)


def _reworded(problem: str) -> str:
    """Without the advice that is meant for files."""
    return (
        NOT_TEXT if problem == NOT_UTF8 else problem.partition("; for an array")[0].partition("; if rec")[0]
    )
