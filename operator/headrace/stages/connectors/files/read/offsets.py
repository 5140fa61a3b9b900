"""How far each file has been read, in the form that a Checkpoint holds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from headrace.api.model import Json
from headrace.plugin.context import Writer
from headrace.plugin.origin import LazySplits, Position
from headrace.stages.storage.interface import StoredFile

BUCKETS = 128
# Before a version: the file has grown, and only the end of what was read has been checked since.
UNPROVED = "~"
_WITHIN = 7
_PLAIN = "/= +:,@()[]"
_MOST_TAILS = 2000


class Entry(NamedTuple):
    """One file. It is known by its content, as names rotate and inodes do not survive a copy."""

    path: str
    # A hash of its first line or, where files do not rotate, of its path. It gives the bucket.
    key: int
    # The end of the last block that was begun, in bytes of text or rows of Parquet.
    offset: int = 0
    # The checksum and the number of line breaks of all before `offset`.
    crc: int = 0
    line: int = 0
    # The file's size and stamp when its end was last reached, which spare a look at its content.
    size: int = -1
    version: str = ""
    # If that block is not finished: its offset, its line, how many of its records are out, and
    # how many of its rows are left. Text goes on by the last, which release 0.1.0 did not store.
    within: tuple[int, ...] | None = None
    # Whether rotation has moved the file out of what the path selects.
    rotated: bool = False
    # What tells that a file under another name is this one. See `rotation.identity`.
    identity: int = 0
    # The checksum of the finished file as it is stored, unless that is `crc`.
    stored: int = 0
    # Since when the file has not been found, and whether another has taken its path.
    missing_since: int = 0
    replaced: bool = False

    @property
    def is_proved(self) -> bool:
        return not self.version.startswith(UNPROVED)

    def has_all_of(self, file: StoredFile) -> bool:
        return self.size == file.size and self.version.lstrip(UNPROVED) == file.stamp

    def dump(self) -> Json:
        # A name need not be UTF-8, and a Checkpoint must.
        stored: list[Json] = [quote(self.path, _PLAIN, errors="surrogateescape"), *self[1:]]
        stored[_WITHIN] = self.within and list(self.within)
        while len(stored) > _WITHIN and not stored[-1]:
            stored.pop()
        return stored

    @classmethod
    def load(cls, stored: Json) -> "Entry":
        entry = cls(unquote(stored[0], errors="surrogateescape"), *stored[1:])
        return entry._replace(within=tuple(stored[_WITHIN])) if entry.within else entry


def bucket_of(key: int) -> str:
    return str(key % BUCKETS)


class _Bucket:
    """Files that begin alike share one, so it may be too large to copy after each of them."""

    def __init__(self, stored: Iterable[Json] = ()) -> None:
        self.entries = {Entry.load(each): each for each in stored}
        # Each entry that came, with its stored form, or went. It is only ever appended to, or replaced.
        self._history: list[tuple[Entry, Json]] = list(self.entries.items())

    def add(self, entry: Entry) -> None:
        self.entries[entry] = stored = entry.dump()
        self._history.append((entry, stored))

    def remove(self, entry: Entry) -> None:
        self.entries.pop(entry, None)
        self._history.append((entry, None))
        if len(self._history) > 4 * len(self.entries):
            self._history = list(self.entries.items())

    def snapshot(self) -> Callable[[], Json]:
        """What gives its stored form as it is now, whatever changes later."""
        history, length = self._history, len(self._history)
        return cache(lambda: [stored for stored in dict(history[:length]).values() if stored])


class Offsets:
    """The entries in one instance's buckets."""

    def __init__(self, start: Position, writer: Writer) -> None:
        self._buckets = {
            bucket: _Bucket(stored or []) for bucket, stored in start.splits.items() if writer.owns(bucket)
        }
        # The other instances' entries, as they were at the start.
        self.others = [
            Entry.load(each)
            for bucket, stored in start.splits.items()
            if not writer.owns(bucket)
            for each in stored or []
        ]
        self._changed: set[str] = set()
        # The most files that were ever there at once, which the Checkpoint is known to have room for.
        self.most_files: int = (start.memory or {}).get("mostFiles", sum(1 for _ in self))

    def __iter__(self) -> Iterator[Entry]:
        return iter([entry for bucket in self._buckets.values() for entry in bucket.entries])

    def swap(self, old: Entry | None, new: Entry | None) -> None:
        if old == new:
            return
        if old:
            self._buckets[bucket_of(old.key)].remove(old)
        if new:
            self._buckets.setdefault(bucket_of(new.key), _Bucket()).add(new)
        self._changed.update(bucket_of(entry.key) for entry in (old, new) if entry)

    def has_changes(self) -> bool:
        return bool(self._changed)

    def take_changes(self) -> LazySplits:
        changed, self._changed = self._changed, set()
        return LazySplits({bucket: self._buckets[bucket].snapshot() for bucket in changed})


@dataclass
class Tails:
    """The last bytes before offsets that were checked in full, so that a growing file need not be again."""

    known: dict[tuple[int, int, int], bytes] = field(default_factory=dict)

    def get(self, entry: Entry) -> bytes | None:
        return self.known.get((entry.key, entry.offset, entry.crc))

    def places(self, key: int) -> list[tuple[int, int, bytes]]:
        """The offset, checksum and tail of each place up to which a file with this key was read."""
        return [(offset, crc, tail) for (each, offset, crc), tail in self.known.items() if each == key]

    def note(self, entry: Entry, tail: bytes) -> None:
        self.known[entry.key, entry.offset, entry.crc] = tail
        if len(self.known) > _MOST_TAILS:
            del self.known[next(iter(self.known))]
