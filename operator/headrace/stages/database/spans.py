"""Counts the rows below the window, to notice one that has appeared there.

Rows also leave, when they are updated or deleted. So they are counted in spans of keys, which are shortest
just below the window, and a row that leaves one span hides no arrival in another.
"""

from collections.abc import Sequence
from itertools import pairwise

from headrace.stages.database.source import TableSource

# Each span's upper bound, which it does not include, and its count of rows. The lowest comes first.
Spans = list[tuple[str, int]]
_MOST = 32


def counted(source: TableSource, bounds: Sequence[str]) -> Spans:
    if not bounds:
        return []
    cases = (
        f"WHEN {source.key} < {source.key_literal(key)} THEN {place}" for place, key in enumerate(bounds)
    )
    rows = f"{source.relation} WHERE {source.where} AND {source.within(below=bounds[-1])}"
    counts = source.numbers(f"SELECT CASE {' '.join(cases)} END, count(*) FROM {rows} GROUP BY 1")
    found = {row[0]: row[1] for row in counts}
    return [(key, found.get(place, 0)) for place, key in enumerate(bounds)]


def gained(before: Spans, now: Spans) -> list[tuple[str | None, str]]:
    """The lower and upper bound of each span that has more rows. `now` may have further spans."""
    lower = [None, *(key for key, _ in before)]
    both = zip(lower, before, now, strict=False)
    return [(start, end) for start, (end, old), (_, new) in both if new > old]


def thinned(spans: Spans) -> Spans:
    """Joins the neighbours that are smallest for their distance from the window."""
    spans = list(spans)
    while len(spans) > _MOST:
        above, shares = sum(count for _, count in spans), []
        for (_, one), (_, other) in pairwise(spans):
            shares.append((one + other) / (above + 1))
            above -= one
        place = shares.index(min(shares))
        spans[place : place + 2] = [(spans[place + 1][0], spans[place][1] + spans[place + 1][1])]
    return spans
