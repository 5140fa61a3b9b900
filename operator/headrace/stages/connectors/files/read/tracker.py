"""Matches the files that exist to the entries of what was read, through renames and rotation.

An entry stays with its path while that file still begins with what was read. Otherwise it is
displaced, and looks for proof that its file has another name. Without one it waits for the file
to return. A file that no entry claims is new.
A file's bucket follows from its first line, so rotation never hands it to another instance.
"""

import math
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from headrace.plugin.context import Writer
from headrace.stages.connectors.files.read import rotation
from headrace.stages.connectors.files.read.offsets import UNPROVED, Entry, Offsets, bucket_of
from headrace.stages.connectors.files.read.source import FileSource, path_key
from headrace.stages.connectors.files.read.text_stream import RewrittenError
from headrace.stages.storage import paths
from headrace.stages.storage.interface import ArchivedError, StoredFile

# While following: how long a rotation may take to show its file, and how long a copy of a file
# waits for the original to be truncated or removed.
ROTATION_SECONDS = 300
COPY_SECONDS = 10.0
# Missing files are remembered for so long, and so many beyond the most that were ever there at once.
MISSING_SECONDS = 90 * 86400
MOST_MISSING = 1000
# A large followed file is checked in full as often as this rate allows, and by its end in between.
LARGE_BYTES = 4 << 20
CHECKED_BYTES_A_SECOND = 16 << 20


@dataclass(frozen=True)
class Task:
    """A file that has more to read."""

    file: StoredFile
    key: int
    entry: Entry | None = None

    @property
    def version(self) -> str:
        """What its entry is to say, once it is read."""
        return UNPROVED * bool(self.entry and not self.entry.is_proved) + self.file.stamp


@dataclass(frozen=True)
class _Observation:
    key: int
    identity: int | None
    since: float


class Tracker:
    def __init__(self, source: FileSource, offsets: Offsets, writer: Writer, *, follow: bool) -> None:
        self._source = source
        self._offsets = offsets
        self._writer = writer
        self._follow = follow
        self._observed: dict[StoredFile, _Observation] = {}
        self._verdicts: dict[tuple[Entry, StoredFile], Entry | None] = {}
        # By path, a compressed file and its original as they were compared, and whether it is a copy.
        self._packed: dict[str, tuple[StoredFile, StoredFile, bool]] = {}
        # By path, when a large file is next checked in full.
        self._check_due: dict[str, float] = {}
        # Files that the path selected once and no longer does, as with `${run.date}` in it.
        self._elsewhere: set[str] = set()
        # The entries whose file the last plan did not find.
        self.lost: list[Entry] = []

    def plan(self, selected: list[StoredFile]) -> list[Task]:
        """Brings the entries up to date, and says what to read: begun files first."""
        listed = {file.path: file for file in selected}
        placed, displaced = self._keep_in_place(listed)
        present = self._beside(each for each in displaced if self._may_have_rotated(each, listed)) | listed
        unclaimed = [
            file
            for file in present.values()
            if file.path not in placed and not self._is_packed_copy(file, listed, placed)
        ]
        keys = {file: key for file in unclaimed if (key := self._key(file)) is not None}
        own = {file: key for file, key in keys.items() if self._writer.owns(bucket_of(key))}
        # Thousands of files may begin alike, so the key alone does not narrow them down.
        by_mark: defaultdict[tuple[int, object], list[tuple[int, StoredFile]]] = defaultdict(list)
        for number, (file, key) in enumerate(own.items() if displaced else ()):
            for mark in (self._observed[file].identity, file.version, *rotation.marks_as_new(file.path)):
                by_mark[key, mark].append((number, file))
        lost = []
        for entry in displaced:
            marks = (entry.identity, entry.version, *rotation.marks_as_old(entry.path)) if by_mark else ()
            related = dict(each for mark in marks for each in by_mark.get((entry.key, mark), ()))
            candidates = [related[number] for number in sorted(related) if related[number].path not in placed]
            if moved := candidates and self._relocated(entry, candidates, present):
                placed[moved.path] = self._settle(entry, moved, present[moved.path], listed)
            else:
                lost.append(entry)
        self.lost = self._follow_moves(
            lost, [file for file in keys if file.path not in placed], placed, listed
        )
        new = [
            Task(file, key)
            for file, key in own.items()
            if file.path in listed and file.path not in placed and not self._is_packed_copy(file, {}, placed)
        ]
        # A volume that shows no file at all may not be mounted yet.
        if selected:
            occupants = {file.path: self._observed[file].identity for file in keys}
            occupants |= {path: task.entry.identity for path, task in placed.items() if task.entry}
            self._remember(occupants, len(placed) + len(new))
        begun = [task for task in placed.values() if task.entry and not task.entry.has_all_of(task.file)]
        if self._follow:
            new = self._without_copies(new, [*placed.values(), *new])
        self._observed = {file: self._observed[file] for file in keys}
        self._verdicts = {
            pair: found for pair, found in self._verdicts.items() if listed.get(pair[1].path) == pair[1]
        }
        self._packed = {path: found for path, found in self._packed.items() if path in present}
        self._check_due = {path: due for path, due in self._check_due.items() if due > time.monotonic()}
        return [*sorted(begun, key=self._order), *sorted(new, key=self._order)]

    def _is_packed_copy(
        self, file: StoredFile, listed: Mapping[str, StoredFile], placed: Mapping[str, Task]
    ) -> bool:
        """A compressor removes the original last. Until then, that is the one to read."""
        path = paths.uncompressed(file.path)
        original = placed[path].file if path in placed else listed.get(path)
        if original is None or path == file.path or not self._source.can_rotate(path):
            return False
        if self._packed.get(file.path, ())[:2] != (file, original):
            try:
                is_copy = self._source.is_copy(file.path, path, may_be_cut=True)
            except FileNotFoundError:
                # It has just finished, and the next look finds the original's entry a new place.
                return True
            self._packed[file.path] = file, original, is_copy
        return self._packed[file.path][2]

    def _order(self, task: Task) -> tuple[bool, float, str, str]:
        is_within = bool(task.entry and task.entry.within)
        is_by_time = self._follow or not self._source.selects(task.file.path)
        path = task.file.path
        return not is_within, task.file.modified if is_by_time else math.inf, _by_numbers(path), path

    def _keep_in_place(self, listed: Mapping[str, StoredFile]) -> tuple[dict[str, Task], list[Entry]]:
        placed: dict[str, Task] = {}
        displaced = []
        for entry in sorted(self._offsets, key=lambda each: -each.offset):
            file = listed.get(entry.path)
            if file is None and not entry.missing_since:
                if entry.rotated:
                    file = self._source.storage.stat(entry.path)
                elif self._is_elsewhere(entry):
                    continue
            if file and file.path not in placed and (found := self._in_place(entry, file)):
                placed[file.path] = self._settle(entry, found, file, listed)
            else:
                displaced.append(entry)
        return placed, displaced

    def _in_place(self, entry: Entry, file: StoredFile) -> Entry | None:
        # Content that goes back to what it once was is a new delivery.
        if entry.replaced:
            return None
        may_wait = file.path in self._check_due
        if entry.has_all_of(file) and (entry.is_proved or may_wait):
            return entry
        if may_wait and file.size > entry.size:
            return self._checked(entry, file, quickly=True)
        try:
            found = self._found(entry, file)
        except ArchivedError:
            # It can be compared once it is restored. Until then, reading it reports that it is archived.
            return entry
        if found and self._follow and found.offset > LARGE_BYTES:
            self._check_due[file.path] = time.monotonic() + found.offset / CHECKED_BYTES_A_SECOND
        return found

    def _is_elsewhere(self, entry: Entry) -> bool:
        if entry.path in self._elsewhere:
            return True
        if not self._source.selects(entry.path) and self._source.storage.stat(entry.path):
            self._elsewhere.add(entry.path)
        return entry.path in self._elsewhere

    def _settle(self, entry: Entry, found: Entry, file: StoredFile, listed: Collection[str]) -> Task:
        rotated = file.path not in listed
        if found.missing_since or found.rotated != rotated:
            found = found._replace(rotated=rotated, missing_since=0, replaced=False)
        self._offsets.swap(entry, found)
        return Task(file, found.key, found)

    def _beside(self, displaced: Iterable[Entry]) -> dict[str, StoredFile]:
        """Files that rotation may have moved out of the selection."""
        stems = {_stem(entry.path) for entry in displaced if self._source.can_rotate(entry.path)}
        folders = sorted(set(map(posixpath.dirname, stems)))
        files = (file for folder in folders for file in self._source.storage.list(folder, depth=0))
        return {file.path: file for file in files if not stems.isdisjoint(_beginnings(file.path))}

    def _relocated(
        self, entry: Entry, candidates: list[StoredFile], present: Collection[str]
    ) -> Entry | None:
        # An entry that release 0.1.0 stored has no identity, so the name or the time must do.
        has_successor = entry.path in present or not entry.identity
        copies = []
        for file in (each for each in candidates if each.path != entry.path):
            is_copy = self._may_have_rotated(entry, present) and rotation.is_rotated_copy(
                entry.path, file.path, has_successor=has_successor
            )
            is_same = self._observed[file].identity == entry.identity or entry.version == file.version
            if (is_copy or is_same) and (found := self._found(entry, file)):
                return found
            copies += [file] * is_copy
        shortened = (self._shortened(entry, file) for file in copies if self._follow)
        return next(filter(None, shortened), None)

    def _follow_moves(
        self,
        lost: list[Entry],
        unclaimed: list[StoredFile],
        placed: dict[str, Task],
        listed: Mapping[str, StoredFile],
    ) -> list[Entry]:
        """Places the files that are keyed by their path, and have another now. Returns what is still lost.

        The new key may be another instance's. That one takes the entry over, and until then it stays here.
        """
        others = self._offsets.others
        taken = {entry.path for entry in others}
        gone = (each for each in others if not (each.path in listed and each.has_all_of(listed[each.path])))
        # An entry that release 0.1.0 stored has no identity, so the time must do.
        by_mark = {each.identity or each.version: each for each in (*gone, *lost)} if unclaimed else {}
        own, left = set(lost), set(lost)
        for file in unclaimed if self._source.storage.files_can_grow else ():
            observed = self._observed[file]
            entry = by_mark.get(observed.identity or 0) or by_mark.get(file.version)
            if not entry or entry.path == file.path or self._source.can_rotate(file.path):
                continue
            if not self._writer.owns(bucket_of(observed.key)):
                left -= set() if file.path in taken else {entry}
            elif file.path in listed and (found := self._found(entry._replace(key=observed.key), file)):
                self._offsets.swap(entry if entry in own else None, found)
                placed[file.path] = self._settle(found, found, file, listed)
                own.discard(entry)
                left.discard(entry)
        return [entry for entry in lost if entry in left]

    def _shortened(self, entry: Entry, file: StoredFile) -> Entry | None:
        """Copy-truncate leaves out of its copy the lines that came last, which may have been read."""
        with suppress(FileNotFoundError, RewrittenError), self._source.open(file) as (_, opened):
            found = opened.part_read(entry)
            return found and found._replace(path=file.path, identity=opened.identity)
        return None

    def _remember(self, occupants: Mapping[str, int | None], there: int) -> None:
        """`occupants` has the identity of the file at each path."""
        now, offsets = int(time.time()), self._offsets
        offsets.most_files = max(offsets.most_files, there)
        room = MOST_MISSING + offsets.most_files - there
        identities = {0, *occupants.values()}
        missing = {
            entry: entry._replace(
                missing_since=entry.missing_since or now, replaced=entry.replaced or entry.path in occupants
            )
            for entry in self.lost
        }

        def rank(entry: Entry) -> tuple[bool, int, str]:
            return not self._is_superseded(missing[entry]), missing[entry].missing_since, entry.path

        for entry in sorted(self.lost, key=rank, reverse=True):
            # Unless it was written over, a file that lost its name to another may return under a third.
            may_return = not self._is_superseded(missing[entry]) or entry.identity not in identities
            if is_kept := room > 0 and may_return and now - missing[entry].missing_since < MISSING_SECONDS:
                room -= 1
            offsets.swap(entry, missing[entry] if is_kept else None)

    def _is_superseded(self, entry: Entry) -> bool:
        """Whether another file has taken its path, and it is too late for that to be a rotation."""
        return entry.replaced and time.time() - entry.missing_since >= ROTATION_SECONDS * self._follow

    def _may_have_rotated(self, entry: Entry, present: Collection[str]) -> bool:
        since = entry.missing_since
        is_recent = not since or entry.path in present or time.time() - since < ROTATION_SECONDS
        return is_recent and not self._is_superseded(entry)

    def _without_copies(self, new: list[Task], present: Iterable[Task]) -> list[Task]:
        by_mark = defaultdict(list)
        for task in present if new else ():
            for mark in rotation.marks_as_old(task.file.path):
                by_mark[task.key, mark].append(task.file.path)

        def may_be_copy(task: Task) -> bool:
            path = task.file.path
            if time.monotonic() - self._observed[task.file].since > COPY_SECONDS:
                return False
            related = (other for mark in rotation.marks_as_new(path) for other in by_mark[task.key, mark])
            shorter = (other for other in related if len(other) < len(path))
            return any(rotation.is_rotated_name(other, path) for other in shorter)

        return [task for task in new if not may_be_copy(task)]

    def _key(self, file: StoredFile) -> int | None:
        """None for a file that is empty or gone."""
        if file.size and file not in self._observed:
            key, identity = path_key(file.path), None
            try:
                if self._source.storage.files_can_grow:
                    with self._source.open(file) as (key, opened):
                        identity = opened.identity
            except (FileNotFoundError, RewrittenError):
                return None
            self._observed[file] = _Observation(key, identity, time.monotonic())
        return self._observed[file].key if file.size else None

    def _found(self, entry: Entry, file: StoredFile) -> Entry | None:
        if not entry.is_proved:
            return self._checked(entry, file)
        if (entry, file) not in self._verdicts:
            self._verdicts[entry, file] = self._checked(entry, file)
        return self._verdicts[entry, file]

    def _checked(self, entry: Entry, file: StoredFile, *, quickly: bool = False) -> Entry | None:
        """The entry as that of this file, if the file begins with all that it has read."""
        with suppress(FileNotFoundError, RewrittenError), self._source.open(file) as (key, opened):
            found = entry._replace(path=file.path, identity=opened.identity)
            is_same_size = entry.size == file.size
            # The same bytes are finished, whenever they were touched and whatever the options are now.
            if is_same_size and entry.is_proved and opened.is_same_as(entry):
                return found._replace(version=file.stamp)
            if key != entry.key or not opened.holds(entry, quickly=quickly):
                return None
            found = found._replace(crc=opened.checksum(entry))
            if not is_same_size:
                return found._replace(version=UNPROVED * quickly + entry.version.lstrip(UNPROVED))
            # Without a checksum of it, as from release 0.1.0, only the time tells that the rest is the same.
            if entry.version == file.version or opened.is_covered_by(entry):
                return found._replace(version=file.stamp, stored=opened.sealed(entry))
            return found._replace(size=-1, version="")
        return None


def _by_numbers(path: str) -> str:
    """Sorts `batch_9` before `batch_10`, so that an upsert ends with the later one."""
    return re.sub(r"[0-9]+", lambda found: found[0].zfill(20), path)


def _stem(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name[0] + name[1:].partition(".")[0])


def _beginnings(path: str) -> list[str]:
    return [path[: found.start()] for found in re.finditer(r"[\W_]|\Z", path)]
