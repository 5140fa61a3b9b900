"""Cuts an origin short, for a preview."""

from collections.abc import Iterator
from dataclasses import replace

from headrace.plugin.events import NO_MORE_DATA
from headrace.plugin.origin import Emission


def first_records(emissions: Iterator[Emission], count: int) -> Iterator[Emission]:
    """Up to that many records and unparsed lines, or all until the origin has caught up."""
    for emission in emissions:
        records = None if emission.records is None else emission.records.slice(0, count)
        count -= 0 if records is None else records.num_rows
        unparsed = emission.unparsed[:count]
        count -= len(unparsed)
        yield replace(emission, records=records, unparsed=unparsed, unfinished=False)
        if not count or any(event.type == NO_MORE_DATA for event in emission.events):
            return
