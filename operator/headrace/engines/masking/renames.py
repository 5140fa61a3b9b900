"""Finds the fields of a batch that may be a hidden one under a new name.

A field that has had a value in a record together with the hidden one is its companion, and is no rename.
Any other is suspect if it is like the hidden field, or if that has gone just as it came.
"""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from headrace.engines.masking.hidden_paths import HiddenTarget, Path, folded
from headrace.engines.masking.likeness import (
    ADDRESS,
    LONG_NUMBER,
    are_addresses,
    are_long_numbers,
    has_long_number,
    look_alike,
    looks_of,
    sound_alike,
)
from headrace.engines.masking.path_values import any_has_null, has_value, paths_in, share_an_item, some_values
from headrace.plugin.batch import Batch, absent_in

# Of one hidden field. The oldest are forgotten, since JSON may bring new keys for ever.
_MOST_COMPANIONS = 4000
# With this many values that are unlike the hidden ones, a field is not looked at again.
_ENOUGH_VALUES = 16


@dataclass(frozen=True)
class Watch:
    """One path of an origin, which a target is meant for."""

    target: HiddenTarget
    path: Path
    # The paths that it might have become, as no stage hides them.
    others: tuple[Path, ...]
    # Those that are hidden too. One that never comes together with it is its other name.
    hidden: tuple[Path, ...]
    # Those of the others that the origin declares. They are suspect only if they are alike.
    declared: frozenset[Path]


@dataclass
class Known:
    """What is remembered of one hidden path. Checksums stand for names, which may themselves be data."""

    companions: dict[int, None] = field(default_factory=dict)
    looks: set[str] = field(default_factory=set)
    # Records of JSON have lacked it, and had nothing new in its place.
    is_sparse: bool = False
    # The fields that hold e-mail addresses of their own.
    with_addresses: set[int] = field(default_factory=set)
    # And those with long numbers, once the hidden one has had such.
    with_numbers: set[int] = field(default_factory=set)

    def has(self, path: Path) -> bool:
        return checksum(path) in self.companions

    def learn(self, paths: Iterable[Path]) -> None:
        self.companions.update(dict.fromkeys(sorted(map(checksum, paths))))
        while len(self.companions) > _MOST_COMPANIONS:
            del self.companions[next(iter(self.companions))]


@dataclass(frozen=True)
class Suspects:
    # Each with the records that have it.
    rows: Mapping[Path, pa.Array]
    # Whether they would pass if they were declared, and if the hidden field were optional.
    pass_if_declared: bool = False
    pass_if_optional: bool = False
    # What they have that the hidden field had, though that may still be there.
    moved: str = ""


def checksum(path: Path) -> int:
    return zlib.crc32("\0".join(folded(path)).encode(errors="replace"))


def find_suspects(batch: Batch, lines: pa.ChunkedArray | None, watch: Watch, known: Known) -> Suspects:
    """Learns from the batch too. Without `lines` of JSON, all its records have the same fields."""
    own = some_values(batch, watch.path)
    looks = looks_of(own)
    addresses = _addresses_elsewhere(batch, watch, known) if ADDRESS in known.looks - looks else {}
    numbers = _numbers_elsewhere(batch, watch, known, own)
    suspects = _new_in_its_place(batch, lines, watch, known, looks)
    if are_long_numbers(own):
        known.looks.add(LONG_NUMBER)
    if suspects.rows or not (addresses or numbers):
        return suspects
    return Suspects(addresses or numbers, moved="e-mail addresses" if addresses else "phone or card numbers")


def _numbers_elsewhere(batch: Batch, watch: Watch, known: Known, own: list[object]) -> dict[Path, pa.Array]:
    """Ids are long numbers too, so this learns the fields that have such beside the hidden one's."""
    others = (path for path in watch.others if checksum(path) not in known.with_numbers)
    if are_long_numbers(own):
        new = (path for path in others if LONG_NUMBER not in known.looks or not known.has(path))
        known.with_numbers.update(checksum(path) for path in new if has_long_number(some_values(batch, path)))
        return {}
    # An empty field is too common to mean that its values have moved.
    if not (own and LONG_NUMBER in known.looks) or has_long_number(own):
        return {}
    texts = {path: [each for each in some_values(batch, path) if isinstance(each, str)] for path in others}
    return {path: has_value(batch, path) for path, values in texts.items() if are_long_numbers(values)}


def _addresses_elsewhere(batch: Batch, watch: Watch, known: Known) -> dict[Path, pa.Array]:
    """As when columns have shifted, or the old one is filled with `N/A`."""
    others = (path for path in watch.others if checksum(path) not in known.with_addresses)
    return {path: has_value(batch, path) for path in others if are_addresses(some_values(batch, path))}


def _new_in_its_place(
    batch: Batch, lines: pa.ChunkedArray | None, watch: Watch, known: Known, own_looks: set[str]
) -> Suspects:
    is_first, is_optional = not known.looks, watch.target.hidden.optional
    known.looks |= own_looks
    unproved = [path for path in (*watch.others, *watch.hidden) if not known.has(path)]
    apart = {path: rows for path in unproved if (rows := has_value(batch, path)).true_count}
    may_turn_sparse = lines is not None and known.looks and not known.is_sparse
    if not (apart or may_turn_sparse):
        return Suspects({})
    has = has_value(batch, watch.path, or_blank=not apart)
    together = [
        path
        for path, rows in apart.items()
        if pc.and_(rows, has).true_count and share_an_item(batch, path, watch.path)
    ]
    known.learn(together)
    if ADDRESS in own_looks or ADDRESS not in known.looks:
        addressed = (path for path in apart if ADDRESS in looks_of(some_values(batch, path)))
        known.with_addresses.update(checksum(path) for path in addressed if is_first or path in together)
    apart = {path: rows for path, rows in apart.items() if not known.has(path)}
    new = {path: rows for path, rows in apart.items() if path not in watch.hidden}
    if may_turn_sparse:
        known.is_sparse = bool(reduce(pc.or_, new.values(), has).false_count)
    if not new or (is_optional and not known.looks):
        successors = _successors(batch, lines, watch.path, new) if new else {}
        known.learn(new.keys() - successors.keys())
        return Suspects(successors)
    values = {path: some_values(batch, path) for path in new}
    # What comes with its first values may have been there all along, so most looks prove nothing.
    looks = known.looks & {ADDRESS} if is_first else known.looks
    alike = {path for path in new if _is_alike(path, looks_of(values[path]), watch.path, looks)}
    has_another_name = reduce(pc.or_, (apart[path] for path in apart.keys() - new.keys()), has)
    unknown = {path: rows for path, rows in new.items() if path not in watch.declared}
    is_swap = lines is None and len(unknown) == 1 and bool(known.looks)
    replacing = {
        path
        for path, rows in (unknown.items() if is_swap or not (is_optional or known.is_sparse) else ())
        if pc.and_not(rows, has_another_name).true_count and _is_gone(batch, lines, watch.path, rows)
    }
    passing = new.keys() - alike - replacing
    known.learn(path for path in passing if is_first or len(values[path]) >= _ENOUGH_VALUES)
    return Suspects({path: new[path] for path in alike | replacing}, not alike, not (alike or is_swap))


def _successors(
    batch: Batch, lines: pa.ChunkedArray | None, hidden: Path, new: Mapping[Path, pa.Array]
) -> dict[Path, pa.Array]:
    """Of a field that had values only before it was watched, as the type that its origin keeps shows."""
    typed = (path for each in batch.schema for path, type_ in paths_in(each) if not pa.types.is_null(type_))
    if folded(hidden) not in map(folded, typed):
        return {}
    return {
        path: rows
        for path, rows in new.items()
        if _is_alike(path, looks_of(some_values(batch, path)), hidden, {ADDRESS})
        and _is_gone(batch, lines, hidden, rows)
    }


def _is_alike(path: Path, looks: set[str], hidden: Path, hidden_looks: set[str]) -> bool:
    return bool(looks) and (sound_alike(path[-1], hidden[-1]) or look_alike(looks, hidden_looks))


def _is_gone(batch: Batch, lines: pa.ChunkedArray | None, hidden: Path, rows: pa.Array) -> bool:
    """As opposed to being there, and empty."""
    given = has_value(batch, hidden, or_blank=True)
    if lines is not None:
        return not (pc.and_(rows, given).true_count or any_has_null(lines.filter(rows), hidden))
    is_named = len(hidden) == 1 and hidden[0].lower() in folded(set(batch.column_names) - absent_in(batch))
    return not (is_named or given.true_count)
