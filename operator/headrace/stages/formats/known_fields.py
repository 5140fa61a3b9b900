"""Which of the fields that were met before a batch still has, and which are remembered.

A field that comes and goes is kept as NULL, so that the output keeps its shape. But where keys are data,
or a source has changed many times, the old ones would soon be most of every record.
"""

from collections.abc import Collection, Mapping
from typing import TypeVar

T = TypeVar("T")

MOST_FIELDS = 2000
MOST_PADDED = 100


def carried(known: Mapping[str, T], present: Collection[str]) -> dict[str, T]:
    """All the known fields or, if the input lacks too many of them, just those that it has."""
    kept = {name: each for name, each in known.items() if name in present}
    return kept if len(known) - len(kept) > MOST_PADDED else dict(known)


def remembered(known: Mapping[str, T], latest: Mapping[str, T]) -> dict[str, T]:
    """Both, without the oldest of those that are no longer in use if there are too many."""
    both = {**known, **latest}
    if len(both) > MOST_FIELDS:
        for name in [name for name in known if name not in latest][: len(both) - MOST_FIELDS]:
            del both[name]
    return both
