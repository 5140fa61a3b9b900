"""Finds an excluded column that has been renamed while another has taken its name.

A column keeps its place in the table through a rename, and a new one is put elsewhere.
"""

from collections.abc import Collection, Sequence


def in_excluded_places(before: Sequence[int], now: Sequence[int], excluded: Collection[int]) -> set[int]:
    """The new columns that stand where an excluded one stood. Each column is the checksum of its name."""
    found: set[int] = set()
    for place, column in enumerate(before):
        if column in excluded:
            # Those before it that have gone were either dropped or renamed.
            gone = len(set(before[:place]) - set(now))
            there = now[place - gone : place + 1]
            if column not in there:
                found.update(there)
    return found.difference(before, excluded)
