"""Whether what is written under one name can be read under another, within one system.

Where it cannot be told the answer is yes: an edge too many is seen, and a missing one is not.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

_RUN_VALUE = re.compile(r"\$\{run\.\w+\}")
_RUN_FOLDERS = re.compile(r"(/(\w+=)?\$\{run\.\w+\})+$")
_WILDCARD = re.compile(r"[*?]|\[[^\]/]+\]")


def timeless(name: str, has_folders: bool) -> str:
    """The name for all runs: the folders of single runs are parts of the folder that holds them."""
    return _RUN_VALUE.sub("*", _RUN_FOLDERS.sub("", name) if has_folders else name)


def any_run(name: str) -> str:
    return _RUN_VALUE.sub("*", name)


def holds(outer: str, inner: str, has_folders: bool) -> bool:
    return outer == inner or (has_folders and (not outer or inner.startswith(f"{outer}/")))


class Written:
    """The names written in one system, indexed so that a reader is compared with few of them."""

    def __init__(self, names: Iterable[str], has_folders: bool) -> None:
        self._has_folders = has_folders
        self._by_start: dict[str, list[str]] = {}
        for name in names:
            self._by_start.setdefault(self._fixed_start(name), []).append(name)
        self._starts = sorted(self._by_start)
        self._lengths = sorted({len(start) for start in self._starts})

    def feeding(self, glob: str) -> list[str]:
        """The names whose data a reader of this name or glob can meet."""
        return [name for name in self._candidates(glob) if self._feeds(name, glob)]

    def _feeds(self, name: str, glob: str) -> bool:
        if self._has_folders:
            return _reaches(glob.split("/") if glob else [], name.split("/") if name else [])
        return _may_be_equal(name, glob)

    def _fixed_start(self, name: str) -> str:
        """With an end mark if all of it is fixed, so that `t1` is no candidate for `t10`."""
        return _WILDCARD.split(name)[0] if _WILDCARD.search(name) else name and f"{name}/"

    def _candidates(self, glob: str) -> Iterator[str]:
        start = self._fixed_start(glob)
        for length in takewhile(lambda length: length < len(start), self._lengths):
            yield from self._by_start.get(start[:length], ())
        index = bisect_left(self._starts, start)
        while index < len(self._starts) and self._starts[index].startswith(start):
            yield from self._by_start[self._starts[index]]
            index += 1


def _reaches(glob: Sequence[str], folder: Sequence[str]) -> bool:
    """Whether the glob can match a file in the folder or below it."""
    for wanted, part in zip(glob, folder, strict=False):
        if wanted == "**":
            return True
        if not _may_be_equal(wanted, part):
            return False
    return len(glob) > len(folder)


def may_match(glob: Sequence[str], path: Sequence[str]) -> bool:
    """Whether the glob can match a file with this path, in which `*` stands for what only the data tells."""
    if not glob:
        return not path
    if glob[0] == "**":
        return any(may_match(glob[1:], path[start:]) for start in range(len(path) + 1))
    return bool(path) and _may_be_equal(glob[0], path[0]) and may_match(glob[1:], path[1:])


def _may_be_equal(one: str, other: str) -> bool:
    ours, theirs = _WILDCARD.split(one), _WILDCARD.split(other)
    if len(ours) == 1 or len(theirs) == 1:
        return one == other or (fnmatchcase(one, other) if len(ours) == 1 else fnmatchcase(other, one))
    starts_agree = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return starts_agree and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))
