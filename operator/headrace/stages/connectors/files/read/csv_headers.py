"""Tells headers from rows where a CSV file has them in the wrong places."""

import re
from collections.abc import Collection, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from headrace.stages.connectors.files.read.csv_layout import Layout
from headrace.stages.formats.problems import UnreadableError

_NAME = r"^[ \x{feff}]*[\pL_][^@]*$"
_VALUE = re.compile(r"[-+]?\d|.*@")
# Of the rows of one block that have only words.
_MOST_CANDIDATES = 256
_SECOND_HEADER = "it has a second header further down, with other columns; split the file there"


def is_lone_row(names: Sequence[str], known: Collection[str]) -> bool:
    """For a file of one line: whether that is a record, rather than the header of an empty export."""
    if not set(known).isdisjoint(names):
        return False
    return any(map(_VALUE.match, names)) or len(known) == len(names)


def runs_into_row(layout: Layout, known: Collection[str]) -> bool:
    """Whether the header lacks its line break, so that the values of a record would pass for names."""
    names, known = [name.lower() for name in layout.names], {name.lower() for name in known}
    half, is_even = len(names) // 2, not len(names) % 2
    if is_even or not half or len(layout.first_row or ()) == len(names):
        return False
    is_known_start = known.issuperset(names[:half]) and known.isdisjoint(names[half:])
    return is_known_start and names[half].startswith(tuple(known.difference(names)))


def repeated_headers(layout: Layout, texts: Sequence[pa.Array], *, is_masked: bool) -> list[int]:
    """The rows that repeat the header, as in exports that were joined. Raises at one with other columns.

    Under a mask, less is proof of a header, since values in the wrong column would get past it.
    """
    names = layout.names
    if len(names) < 2 or not len(texts[0]):
        return []
    own, repeats = [name.lower() for name in names], []
    for index in _candidates(names, texts, is_masked=is_masked):
        cells = [cell.strip(" \ufeff").lower() for cell in _row(texts, index)]
        known = [cell in own for cell in cells]
        is_moved = any(cell in own and cell != name for cell, name in zip(cells, own, strict=True))
        if cells == own:
            repeats.append(index)
        elif len(set(cells)) == len(cells) and (
            (is_moved and 2 * sum(known) > len(own))
            or (is_masked and _columns_swap(layout, texts, index, known))
        ):
            raise UnreadableError(_SECOND_HEADER)
    return repeats


def _candidates(names: Sequence[str], texts: Sequence[pa.Array], *, is_masked: bool) -> list[int]:
    """Rows of nothing but words. It looks through one column, unless a mask is at stake and all are words."""
    cases = (str, str.lower, str.upper, str.title)
    spelt = pa.array({mark + case(name) for name in names for case in cases for mark in ("", "\ufeff")})
    telling = [text for text in texts if any(_VALUE.match(text[at].as_py() or "") for at in (0, -1))]
    if is_masked and telling:
        rows = pc.match_substring_regex(telling[0], _NAME)
    else:
        rows = reduce(pc.or_, (pc.is_in(text, spelt) for text in (texts if is_masked else texts[:1])))
    indices = pc.indices_nonzero(rows)
    for text in texts if len(indices) else ():
        indices = indices.filter(pc.match_substring_regex(text.take(indices), _NAME))
    return list(indices[:_MOST_CANDIDATES].to_pylist())


def _columns_swap(layout: Layout, texts: Sequence[pa.Array], index: int, known: Sequence[bool]) -> bool:
    """Whether the columns hold other kinds of values after this row than before it."""
    before = [text[max(0, index - 8) : index].drop_null().to_pylist() for text in texts]
    if not index:
        # As when the second export was appended between two runs.
        before = [[cell] if cell else [] for cell in layout.first_row or [""] * len(texts)]
    after = (text[index + 1 : index + 9].drop_null().to_pylist() for text in texts)
    kinds = [({*map(_kind, one)}, {*map(_kind, other)}) for one, other in zip(before, after, strict=False)]
    return sum(bool(one and other and one.isdisjoint(other)) for one, other in kinds) >= 2 - any(known)


def _kind(cell: str) -> str:
    return "address" if "@" in cell else "number" if _VALUE.match(cell) else "words"


def _row(texts: Sequence[pa.Array], index: int) -> list[str]:
    return [text[index].as_py() for text in texts]
