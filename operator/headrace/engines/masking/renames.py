"""Finds the fields of a batch that may be a hidden one under a new name.

A field that has had a value in a record together with the hidden one is its companion, and is no rename.
Any other is suspect if it is like the hidden field, or if that has gone just as it came.
"""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.engines.masking.hidden_paths import HiddenTarget, Path, folded, is_related
from headrace.engines.masking.path_values import any_has_null, has_value, paths_in, share_an_item, some_values
from headrace.plugin.batch import Batch, absent_in
from headrace.sql import json_sql
from headrace.sql.casts import is_nested
from headrace.sql.covers import EVERY_ITEM

# Of one hidden field. The oldest are forgotten, since JSON may bring new keys for ever.
_MOST_COMPANIONS = 4000
# With this many values that are unlike the hidden ones, a field is not looked at again.
_ENOUGH_VALUES = 16
# The look of a value is its kind and the magnitude of its length. That is stored, so it must tell no more.
ADDRESS = "address"
# Beside its look, for a value that is written as phone and card numbers are.
LONG_NUMBER = "long-number"
_DATE = "date"
_SHORTEST_PART = 4
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+")
_LONG_NUMBER = re.compile(r"\+?(?:[ ()-]{0,2}\d){9,19}")
_DAY = re.compile(r"(?:\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})(?:[T ]\d\d?:[-+:.\dZ ]+)?")


class _NewKey(NamedTuple):
    is_alike: bool
    # The masked key has gone, as opposed to being there, and empty.
    is_in_its_place: bool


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
    looks = _looks_of(own)
    addresses = _addresses_elsewhere(batch, watch, known) if ADDRESS in known.looks - looks else {}
    numbers = _numbers_elsewhere(batch, watch, known, own)
    suspects = _new_in_its_place(batch, lines, watch, known, looks)
    if _are_long_numbers(own):
        known.looks.add(LONG_NUMBER)
    if suspects.rows or not (addresses or numbers):
        return suspects
    return Suspects(addresses or numbers, moved="e-mail addresses" if addresses else "phone or card numbers")


def _numbers_elsewhere(batch: Batch, watch: Watch, known: Known, own: list[object]) -> dict[Path, pa.Array]:
    """Ids are long numbers too, so this learns the fields that have such beside the hidden one's."""
    others = (path for path in watch.others if checksum(path) not in known.with_numbers)
    if _are_long_numbers(own):
        new = (path for path in others if LONG_NUMBER not in known.looks or not known.has(path))
        known.with_numbers.update(
            checksum(path) for path in new if _has_long_number(some_values(batch, path))
        )
        return {}
    # An empty field is too common to mean that its values have moved.
    if not (own and LONG_NUMBER in known.looks) or _has_long_number(own):
        return {}
    texts = {path: [each for each in some_values(batch, path) if isinstance(each, str)] for path in others}
    return {path: has_value(batch, path) for path, values in texts.items() if _are_long_numbers(values)}


def _addresses_elsewhere(batch: Batch, watch: Watch, known: Known) -> dict[Path, pa.Array]:
    """As when columns have shifted, or the old one is filled with `N/A`."""
    others = (path for path in watch.others if checksum(path) not in known.with_addresses)
    return {path: has_value(batch, path) for path in others if _are_addresses(some_values(batch, path))}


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
        addressed = (path for path in apart if ADDRESS in _looks_of(some_values(batch, path)))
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
    alike = {path for path in new if _is_alike(path, _looks_of(values[path]), watch.path, looks)}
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
        if _is_alike(path, _looks_of(some_values(batch, path)), hidden, {ADDRESS})
        and _is_gone(batch, lines, hidden, rows)
    }


def _is_alike(path: Path, looks: set[str], hidden: Path, hidden_looks: set[str]) -> bool:
    return bool(looks) and (sound_alike(path[-1], hidden[-1]) or _look_alike(looks, hidden_looks))


def _is_gone(batch: Batch, lines: pa.ChunkedArray | None, hidden: Path, rows: pa.Array) -> bool:
    """As opposed to being there, and empty."""
    given = has_value(batch, hidden, or_blank=True)
    if lines is not None:
        return not (pc.and_(rows, given).true_count or any_has_null(lines.filter(rows), hidden))
    is_named = len(hidden) == 1 and hidden[0].lower() in folded(set(batch.column_names) - absent_in(batch))
    return not (is_named or given.true_count)


def _looks_of(values: Iterable[object]) -> set[str]:
    """True and false have none, since they can hold nothing that was hidden."""
    texts = (str(each) for each in values if not isinstance(each, bool))
    return set(map(_look, texts))


def _look_alike(new: Iterable[str], hidden: Collection[str]) -> bool:
    # A date may come back as digits alone.
    looks = {*hidden, _look("19700101")} if _DATE in hidden else hidden
    return any(near in looks for each in new for near in _near(each))


def sound_alike(one: str, other: str) -> bool:
    """As `email` and `E-Mail` or `email_address` do, and `ip` and `client_ip`, but not `ip` and `zip`."""
    short, long = sorted((one, other), key=lambda name: len("".join(_words(name))))
    part, words = "".join(_words(short)), _words(long)
    return part in words or (len(part) >= _SHORTEST_PART and part in "".join(words))


def is_respelling(one: str, other: str) -> bool:
    """As `E-Mail` and `mail` are of `email`, but not `email_status`."""
    lengths = [len("".join(_words(name))) for name in (one, other)]
    return abs(lengths[0] - lengths[1]) <= 1 and sound_alike(one, other)


def _are_addresses(values: Collection[object]) -> bool:
    return bool(values) and all(isinstance(each, str) and _ADDRESS.fullmatch(each) for each in values)


def _are_long_numbers(values: Collection[object]) -> bool:
    return bool(values) and all(_LONG_NUMBER.fullmatch(str(each)) for each in values)


def _has_long_number(values: Iterable[object]) -> bool:
    return any(_LONG_NUMBER.search(str(each)) for each in values)


def _look(text: str) -> str:
    if "@" in text:
        return ADDRESS
    return _DATE if _DAY.fullmatch(text) else f"{_kind(text)} {len(text).bit_length()}"


def _kind(text: str) -> str:
    if not re.search(r"[^\W\d_]", text):
        return "number"
    return "code" if re.search(r"\d", text) else "words"


def _near(look: str) -> list[str]:
    kind, _, size = look.partition(" ")
    return [f"{kind} {int(size) + step}" for step in (-1, 0, 1)] if size else [look]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def new_keys(
    connection: duckdb.DuckDBPyConnection, values: pa.ChunkedArray, path: Path, known: Known
) -> dict[Path, _NewKey]:
    """The keys on the way to this path that only documents without a value there have. Learns the others."""
    table, found = pa.table({"value": values}), dict[Path, _NewKey]()
    type_ = str(connection.from_arrow(table.schema.empty_table()).types[0])
    for documents, start, leg in _legs(path, type_):
        for shape in sql.query(connection, _shapes_query(documents, leg), table).to_pylist():
            for depth, names in enumerate(shape["keys"]):
                keys = [(*path[: start + depth], name) for name in names or ()]
                if shape["has_value"]:
                    known.learn(keys)
                    continue
                for key in (each for each in keys if not is_related(each, path)):
                    is_gone = not shape["has_key"] or (key in found and found[key].is_in_its_place)
                    found[key] = _NewKey(sound_alike(key[-1], leg[depth]), is_gone)
    known.learn(key for key, each in found.items() if not (each.is_alike or each.is_in_its_place))
    return {key: each for key, each in found.items() if not known.has(key)}


def _legs(path: Path, type_: str) -> Iterator[tuple[str, int, Path]]:
    """The parts of a path between its stars, each with a query of what it leads into, and where it starts."""
    text = f"CAST({'to_json(value)' if is_nested(type_) else 'value'} AS VARCHAR)"
    documents, start = f"SELECT TRY_CAST(lower({text}) AS JSON) AS document FROM batch", 0
    for end in (index for index, each in enumerate((*path, EVERY_ITEM)) if each == EVERY_ITEM):
        if leg := path[start:end]:
            yield documents, start, leg
        items = f"json_extract(json_extract(document, {_pointer(leg)}), '$[*]')"
        documents, start = f"SELECT unnest({items}) AS document FROM ({documents})", end + 1


def _pointer(path: Path) -> str:
    return json_sql.pointer("/".join(path)) if path else "''"


def _shapes_query(documents: str, path: Path) -> str:
    """Whether a document has the path, and its keys at each level. One that ends in null tells nothing."""
    pointers = [_pointer(path[:depth]) for depth in range(len(path) + 1)]
    ends = [
        f"json_type(document, {at}) = 'null'"
        + (f" OR json_type(document, {at}) = 'ARRAY'" if each.isdigit() else "")
        + f" AND NOT json_exists(document, {inner})"
        for each, at, inner in zip(path, pointers, pointers[1:], strict=False)
    ]
    return f"""
        SELECT DISTINCT json_exists(document, {pointers[-1]}) AS has_key,
               json_extract_string(document, {pointers[-1]}) NOT IN ('', '[]') IS TRUE AS has_value,
               [{", ".join(f"json_keys(document, {at})" for at in pointers[:-1])}] AS keys
        FROM ({documents})
        WHERE document IS NOT NULL AND ({" OR ".join(ends)}) IS NOT TRUE
    """
