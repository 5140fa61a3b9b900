"""What all origins of messages do: turn the messages that came together into emissions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.api.model import Json
from headrace.plugin.batch import ROW, SOURCE, Batch, Unparsed, with_absent
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Origin, Position
from headrace.plugin.tables import DELETE, INSERT, Fields
from headrace.sql.metadata import OP
from headrace.sql.steps import Step
from headrace.stages.formats import kinds
from headrace.stages.formats.decoder import MALFORMED
from headrace.stages.formats.fields import Declared, conversion, distinct_names, present_names
from headrace.stages.formats.json.records import TooSparseError
from headrace.stages.messages import bodies
from headrace.stages.messages.bodies import Parsed, Refusal
from headrace.stages.messages.config import ReadsMessages

_TIME = "_hr_time"
_MOMENT = pa.timestamp("us", "UTC")
# The year 9999, in milliseconds. Producers have been known to send nanoseconds.
_LATEST_TIME = 253_402_300_799_999
_BLOCK_BYTES = 8 << 20
_PARSERS = {"text": bodies.parse_text, "raw": bodies.parse_raw, "syslog": bodies.parse_syslog}
_ARROW = {"VARCHAR": pa.string(), "BIGINT": pa.int64(), "BOOLEAN": pa.bool_(), "BLOB": pa.binary()}


class Message(NamedTuple):
    body: bytes | None
    # Its place, such as `orders/3@17`.
    source: str
    # In milliseconds since 1970.
    time: int | None = None
    attributes: Mapping[str, Any] = {}
    # The split that it moves, and to where. Without one, no checkpoint may fall right after it.
    move: tuple[str, Json] | None = None
    # Why it cannot become a record, if that is known before its body is looked at.
    problem: str | None = None


class MessageOrigin(Origin):
    def __init__(self, config: ReadsMessages, context: Context) -> None:
        self._context = context
        self._envelope = config.envelope_columns()
        of_body = [column for column in config.column_types if column not in self._envelope.values()]
        self._declared = Declared.of(config.model_copy(update={"column_types": of_body}))
        self._json = bodies.JsonBodies(self._declared, context.covered)
        self._parser = _PARSERS.get(config.format, self._json.parse)
        # What the origin itself keeps in the Checkpoint, beside the inferred schema.
        self._notes: Mapping[str, Json] = {}
        self._memory: Json = None

    def steps(self, fields: Fields) -> Sequence[Step]:
        return [conversion(column, fields) for column in self._declared.columns]

    def _recall(self, start: Position) -> None:
        self._memory = memory = start.memory or {"fields": []}
        self._json.kinds = kinds.load(memory)
        self._notes = {name: note for name, note in memory.items() if name != "fields"}

    def _position(self, splits: Mapping[str, Json]) -> Position:
        memory = {**kinds.dump(self._json.kinds), **self._notes}
        changed, self._memory = (None if memory == self._memory else memory), memory
        return Position(splits, changed)

    def _emissions(self, messages: Sequence[Message], **marks: Any) -> Iterator[Emission]:
        """Types are settled on all these messages, whatever the batch size. `marks` are Emission's fields."""
        for block, parsed in self._blocks(messages):
            good = [each for place, each in enumerate(block) if place not in parsed.refused]
            records = self._shaped(parsed.records, good) if good else None
            size, row = self._context.batch_size, 0
            for start in range(0, len(block), size):
                part = block[start : start + size]
                places = sorted(parsed.refused.keys() & range(start, start + size) if parsed.refused else ())
                count = len(part) - len(places)
                emission = Emission(
                    records.slice(row, count) if records is not None and count else None,
                    [_unparsed(block[place], parsed.refused[place]) for place in places],
                    self._position(dict(each.move for each in part if each.move)),
                    unfinished=part[-1].move is None,
                )
                yield replace(emission, **marks)
                row += count

    def _blocks(self, messages: Sequence[Message]) -> Iterator[tuple[Sequence[Message], Parsed]]:
        # One message is never too sparse.
        if len(messages) <= 1 or sum(len(each.body or b"") for each in messages) <= _BLOCK_BYTES:
            with suppress(TooSparseError):
                yield messages, self._parse(messages)
                return
        yield from self._blocks(messages[: len(messages) // 2])
        yield from self._blocks(messages[len(messages) // 2 :])

    def _parse(self, messages: Sequence[Message]) -> Parsed:
        refused = self._unfit_envelopes(messages)
        refused |= {at: Refusal(MALFORMED, each.problem) for at, each in enumerate(messages) if each.problem}
        places = [place for place in range(len(messages)) if place not in refused]
        contents = [messages[place].body for place in places]
        parsed = self._parser(contents)
        return Parsed(parsed.records, refused | {places[at]: why for at, why in parsed.refused.items()})

    def _unfit_envelopes(self, messages: Sequence[Message]) -> dict[int, Refusal]:
        return {
            place: Refusal(MALFORMED, f"the message's {name} is not UTF-8")
            for name, column in self._envelope.items()
            if column.type == "VARCHAR"
            for place, message in enumerate(messages)
            if not _is_text(message.attributes.get(name))
        }

    def _shaped(self, records: Batch, messages: Sequence[Message]) -> Batch:
        times = [each.time if each.time and 0 < each.time <= _LATEST_TIME else None for each in messages]
        moments = pa.array(times, pa.timestamp("ms", "UTC")).cast(_MOMENT)
        added = {
            column.name: moments if name == "timestamp" else _attribute(name, column.type, messages)
            for name, column in self._envelope.items()
        }
        # A body's field gives way to the envelope's by taking a number, so that neither is lost.
        names = distinct_names([*added, *records.column_names], self._context.catalog.repeats)[len(added) :]
        columns = dict(zip(names, records.columns, strict=True))
        columns.pop(ROW, None)
        given = present_names(records, columns)
        columns = self._declared.applied_to(columns, len(messages))
        sources = pa.array([each.source for each in messages], pa.string())
        absent = [name for name in columns if name.lower() not in given and name not in added]
        metadata = {SOURCE: sources, _TIME: moments}
        if any(each.body is None for each in messages):
            metadata[OP] = pa.array([DELETE if each.body is None else INSERT for each in messages])
        return with_absent(pa.table(columns | added | metadata), absent)


def _attribute(name: str, type_: str, messages: Sequence[Message]) -> pa.Array:
    values = [each.attributes.get(name) for each in messages]
    if type_ != "JSON":
        return pa.array(values, _ARROW[type_])
    texts = [None if each is None else json.dumps(each, default=as_text) for each in values]
    return pa.array(texts, pa.string()).cast(pa.json_())


def as_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes | bytearray) else str(value)


def _is_text(value: object) -> bool:
    try:
        return not isinstance(value, bytes) or value.decode() is not None
    except UnicodeDecodeError:
        return False


def _unparsed(message: Message, refusal: Refusal) -> Unparsed:
    return Unparsed(refusal.code, refusal.message, message.source, as_text(message.body or b""))
