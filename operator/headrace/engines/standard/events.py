"""Event records, and the event that the engine itself sends for any origin."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from threading import Event as Flag

import pyarrow as pa

from headrace.plugin.batch import Batch
from headrace.plugin.events import EVENT_FIELDS, NO_MORE_DATA, Event
from headrace.plugin.origin import Emission

_TYPES = {"time": pa.timestamp("us", "UTC"), "records": pa.int64()}
_SCHEMA = pa.schema({name: _TYPES.get(name, pa.string()) for name in EVENT_FIELDS})


def event_records(stage: str, events: Sequence[Event]) -> Batch:
    now = datetime.now(UTC)
    return pa.Table.from_pylist([{**asdict(event), "stage": stage, "time": now} for event in events], _SCHEMA)


def telling_when_dry(emissions: Iterator[Emission], stopping: Flag) -> Iterator[Emission]:
    """Adds no-more-data each time the origin has caught up, and at the end of its input."""
    told = False
    for emission in emissions:
        told = told and emission.records is None and not emission.unparsed
        if emission.lag_seconds == 0 and not (told or emission.unfinished):
            told = True
            yield replace(emission, events=[*emission.events, Event(NO_MORE_DATA)])
        else:
            yield emission
    if not (told or stopping.is_set()):
        yield Emission(events=[Event(NO_MORE_DATA)])
