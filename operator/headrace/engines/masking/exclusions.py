"""Finds an excluded column that has been renamed while another has taken its name.

A column keeps its place in the table through a rename, and a new one is put elsewhere.
"""

from collections.abc import Collection, Sequence

from headrace.engines.masking.errors import consent_token
from headrace.engines.masking.renames import checksum
from headrace.plugin.hiding import matches_nothing
from headrace.plugin.tables import TableInfo


def checked_layout(origin: str, info: TableInfo, before: Sequence[int], agreed: Collection[str]) -> list[int]:
    """The checksums of all the table's columns, in order, to be given as `before` next time."""
    names = {checksum((name,)): name for name in info.layout}
    excluded = {checksum((name,)) for name in info.excluded}
    for column in sorted(_in_excluded_places(before, list(names), excluded)):
        if (token := consent_token(origin, names[column])) not in agreed:
            raise matches_nothing(
                f"{info.name} has the column '{names[column]}' in the place of an excluded one",
                "If that was renamed, add the new name to excludeColumns. If it is harmless, "
                f"add '{token}' to the Job's discardOffsets",
            ).at(origin)
    return list(names)


def _in_excluded_places(before: Sequence[int], now: Sequence[int], excluded: Collection[int]) -> set[int]:
    """The columns that stand where an excluded one stood, and are new or have changed places with it.

    Each column is the checksum of its name.
    """
    found: set[int] = set()
    for place, column in enumerate(before):
        if column in excluded:
            # Those before it that have gone were either dropped or renamed.
            gone = len(set(before[:place]) - set(now))
            there = now[place - gone : place + 1]
            if column not in there:
                found.update(there)
    moved = set(zip(before, now, strict=False))
    swapped = {new for old, new in moved if old in excluded and (new, old) in moved}
    return (found.difference(before) | swapped).difference(excluded)
