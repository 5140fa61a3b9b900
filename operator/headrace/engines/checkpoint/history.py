"""Earlier totals, kept in the Checkpoint so that rates survive a restart of the operator."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise

from headrace.api.checkpoint import Sample

_OLDEST = timedelta(days=31)
# Samples are at most this share of their age apart. That bounds both a rate's error and their number.
_RESOLUTION = 0.1


def extended(history: Sequence[Sample], latest: Sample) -> list[Sample]:
    """The history with a new sample, less those that their neighbours make redundant."""
    if history and history[-1].totals == latest.totals:
        return list(history)
    samples = [*history, latest]
    kept: list[Sample] = []
    for sample, following in pairwise(samples):
        age = latest.time - following.time
        if age < _OLDEST and not (kept and following.time - kept[-1].time <= age * _RESOLUTION):
            kept.append(sample)
    return [*kept, latest]
