"""Reads what is new in the selected files, and with `follow` keeps looking.

A look has three steps. `source` lists the files, `tracker` matches them to the `offsets`, and each file that
has more is read in blocks. Every emission carries the offsets after its last record, and the fields inferred
so far, so a checkpoint can fall inside a file and the next run gives the same types.
"""

import base64
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.model import Json, seconds
from headrace.plugin.batch import Batch, Unparsed
from headrace.plugin.context import Context
from headrace.plugin.events import Event
from headrace.plugin.origin import Emission, Origin, Position
from headrace.plugin.tables import Fields
from headrace.sql.fields import fields_named
from headrace.sql.steps import Step
from headrace.stages.connectors.files.config import FilesRead
from headrace.stages.connectors.files.read.columns import conversion, explained, with_final_columns
from headrace.stages.connectors.files.read.input_file import UNREADABLE, Block, FilesReading, InputFile
from headrace.stages.connectors.files.read.offsets import UNPROVED, Entry, Offsets
from headrace.stages.connectors.files.read.source import FileSource
from headrace.stages.connectors.files.read.text_stream import RewrittenError
from headrace.stages.connectors.files.read.tracker import Task, Tracker
from headrace.stages.formats import kinds
from headrace.stages.formats.decoder import Places
from headrace.stages.formats.notation import misordered
from headrace.stages.storage import partitions, paths
from headrace.stages.storage.interface import ArchivedError, StoredFile
from headrace.stages.storage.opening import open_storage

# An idle look at a large folder is followed by a pause this many times as long as its CPU time.
_IDLE_FACTOR = 100
# Where files keep coming, one that found some must not be repeated at once either.
_BUSY_FACTOR = 5
_LONGEST_PAUSE = 30.0
# While following, how long one file is read before the others have a turn.
_TURN_SECONDS = 30.0
# While following, how often an archived file is tried. A restore takes minutes or hours.
_ARCHIVED_SECONDS = 300.0
_DECODING = {
    "format",
    "columns",
    "encoding",
    "records_field",
    "sheet",
    "delimiter",
    "quote",
    "header",
    "skip_rows",
}


def pause_after(cost: float, since: float, *, is_busy: bool) -> float:
    """Given the CPU seconds of a look at the folder, and the seconds that have passed in reading since."""
    return min(cost * (_BUSY_FACTOR if is_busy else _IDLE_FACTOR) - since, _LONGEST_PAUSE)


class FilesOrigin(Origin):
    def __init__(self, config: FilesRead, context: Context) -> None:
        self._config = config
        self._context = context
        connection = context.connections[config.connection] if config.connection else None
        self._reading = FilesReading(
            config,
            context.warn,
            repeats=context.catalog.repeats,
            text_elements=context.catalog.text_elements,
            covered=context.covered,
            optional={name.lower() for name in context.optional_fields},
        )
        self._source = FileSource(open_storage(connection, context.mounts), self._reading)
        self._offsets = Offsets(Position(), context.writer)
        self._memory: Json = None
        self._explain = partial(explained, self._reading)
        self._options = zlib.crc32(config.model_dump_json(include=_DECODING, exclude_defaults=True).encode())
        self._following_since: float | None = None
        # Files whose end is incomplete.
        self._waiting: set[StoredFile] = set()
        self._events: list[Event] = []
        # Of each file, since its last finished-file.
        self._records_read: dict[str, int] = {}
        self._oldest_unread: float | None = None
        # Paths: of the files that changed since they were read, of those that did not, and of second tries.
        self._changed: set[str] = set()
        self._unchanged: set[str] = set()
        self._retried: set[str] = set()
        # The archived files that have been reported, by a hash, and when each is tried again.
        self._archived: dict[int, float] = {}
        self._misordered: dict[str, str] = {}

    def steps(self, fields: Fields) -> Sequence[Step]:
        return [conversion(column, fields, self._config) for column in self._config.declared()]

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._recall(start)
        tracker = Tracker(self._source, self._offsets, self._context.writer, follow=self._config.follow)
        if self._config.follow:
            yield from self._follow(tracker)
            return
        selected = self._source.selected(self._following_since)
        if self._config.read == "All":
            self._source.refuse_a_part(selected)
        addresses = {self._source.storage.address(file.path) for file in selected}
        self._context.feeds.files[self._context.stage] = addresses
        if not selected:
            self._context.warn(problem := f"no file matches '{self._config.path}'")
            if not (self._config.allow_no_files or self._source.is_empty_folder()):
                self.missing = f"{problem}. If that is an empty source, set allowNoFiles: true"
        if empty := [paths.printable(file.path) for file in selected if not file.size]:
            self._context.warn(f"'{empty[0]}' is empty" + f", like {len(empty) - 1} more" * (len(empty) > 1))
        unwritten = next((file for file in selected if self._source.is_unwritten(file)), None)
        if unwritten and not self._config.allow_no_files:
            self.missing = (
                f"'{paths.printable(unwritten.path)}' has no bytes, which no file of its format has. "
                "If it stands for no records, set allowNoFiles: true"
            )
        self._note_numbers(selected)
        known = {entry.path for entry in self._offsets}
        tasks = self._without_archived(tracker.plan(selected))
        due = {task.file.path for task in tasks}
        self._changed, self._unchanged = due & known, {file.path for file in selected if file.size} - due
        if self.gives_whole_deliveries:
            tasks = [self._whole(task) if task.file.path in known else task for task in tasks]
        rewritten = (task for task in tasks if task.entry is None and task.file.path in known)
        self.corrects_a_part = bool(self._unchanged) and any(rewritten)
        if self._config.read != "All":
            self._context.feeds.new_files[self._context.stage] = set(map(paths.printable, due))
        yield from self._read_all(tasks)
        if selected:
            self._context.catalog.fields.setdefault(self._context.stage, self._known_fields())

    def _known_fields(self) -> list[str]:
        """Those of earlier runs, and of a header with no row below it."""
        reading = self._reading
        # Before a mask, a lone row that lacks the masked field may be a record, and its names values.
        is_header = not reading.covered or any(name in reading.covered for name in reading.offered)
        earlier = [*reading.kinds, *(each.name for each in reading.parquet or ())]
        return list(dict.fromkeys([*earlier, *(reading.offered if is_header else ())]))

    def has_lost(self, earlier: Position) -> bool:
        offsets = Offsets(earlier, self._context.writer)
        tracker = Tracker(self._source, offsets, self._context.writer, follow=False)
        tracker.plan(self._source.selected(None))
        return any(entry.offset for entry in (*tracker.lost, *(each for each in offsets if each.rotated)))

    def splits_partition(self, fields: Sequence[str]) -> bool | None:
        def partitions_of(files: set[str]) -> set[tuple[str | None, ...]]:
            found = (self._source.partition_values(path) for path in files)
            lowered = ({key.lower(): value for key, value in each.items()} for each in found)
            return {tuple(each[key] for key in keys) for each in lowered if each.keys() >= set(keys)}

        keys = [field.lower() for field in fields]
        changed = partitions_of(self._changed)
        return bool(changed & partitions_of(self._unchanged)) if changed else None

    def _note_numbers(self, files: Iterable[StoredFile]) -> None:
        """A field from a folder's name is text, so that `007` stays. No stage may put 10 before 9."""
        by_folder = {file.path.rpartition("/")[0]: file.path for file in files if "=" in file.path}
        declared = {column.name.lower() for column in self._config.declared()}
        for name in partitions.misordered(map(self._source.partition_values, by_folder.values())):
            if name.lower() not in declared:
                self._context.catalog.misordered[self._context.stage, name] = (
                    f"'{name}' comes from the names of folders, so it is text, in which 10 is less than 9. "
                    "Give it a type in the origin's columnTypes, such as BIGINT, "
                    "or VARCHAR to go by its spelling"
                )

    def _note_texts(self, records: Batch, file: StoredFile) -> None:
        """Nor may it order by a column that `n/a` or `$5` has made text."""
        for name in self._reading.mixed.difference(self._misordered):
            self._misordered[name] = self._context.catalog.misordered[self._context.stage, name] = (
                f"'{name}' is a number in some files and text in others, so it is text, in which 10 is less "
                "than 9. Give it a type in the origin's columnTypes, or VARCHAR to go by its spelling"
            )
        format_ = self._source.format_of(file.path)
        if format_ in ("parquet", "avro", "text") or self._config.columns or not self._config.infer_types:
            return
        settled = {
            name.lower() for name in (*self._misordered, *(each.name for each in self._config.declared()))
        }
        for name, problem in misordered(records, format_, settled).items():
            self._misordered[name] = self._context.catalog.misordered[self._context.stage, name] = problem

    def _named(self, file: StoredFile) -> str:
        """A folder's name may hold a value that a mask covers."""
        return paths.printable(file.path.rpartition("/")[2])

    def _whole(self, task: Task) -> Task:
        if task.entry is None or not 0 <= task.entry.size < task.file.size:
            return task
        self._offsets.swap(task.entry, None)
        self.has_repeated = True
        return Task(task.file, task.key)

    def _follow(self, tracker: Tracker) -> Iterator[Emission]:
        on_disk = self._source.storage.files_can_grow
        interval = seconds(self._config.poll_interval or ("250ms" if on_disk else "10s"))
        yield self._emission()
        is_first = True
        while not self._context.stopping.is_set():
            began = time.thread_time()
            selected = self._source.selected(self._following_since if on_disk else None)
            if planned := self._without_archived(tracker.plan(selected)):
                self._note_numbers(selected)
            self._waiting.intersection_update(task.file for task in planned)
            tasks = [task for task in planned if task.file not in self._waiting or self._is_final(task.file)]
            cost, looked = time.thread_time() - began, time.monotonic()
            if tasks or is_first or self._offsets.has_changes():
                yield from self._read_all(tasks)
            pause = pause_after(cost, time.monotonic() - looked, is_busy=bool(tasks) or is_first)
            self._context.stopping.wait(max(interval, pause))
            is_first = False

    def _read_all(self, tasks: list[Task]) -> Iterator[Emission]:
        oldest = list(accumulate((task.file.modified for task in reversed(tasks)), min))
        done, total = 0, sum(task.file.size for task in tasks) or 1
        for task in tasks:
            self._oldest_unread = oldest.pop()
            try:
                with self._source.open(task.file) as (key, opened):
                    if key != task.key or (task.entry and not opened.holds(task.entry, quickly=True)):
                        raise RewrittenError
                    yield from self._read_file(task, opened, done / total, task.file.size / total)
            except (FileNotFoundError, RewrittenError):
                self._changed_meanwhile(task.file)
            except ArchivedError:
                yield from self._report_archived(task.file)
            done += task.file.size
        self._oldest_unread = None
        yield self._emission()

    def _report_archived(self, file: StoredFile) -> Iterator[Emission]:
        """It stays unread, since a restore changes nothing that a listing shows."""
        self.missing = f"'{self._named(file)}' is archived. Restore that file, or remove it"
        is_new = _hashed(file) not in self._archived
        self._archived[_hashed(file)] = time.monotonic() + _ARCHIVED_SECONDS
        if is_new:
            message = "the file is archived; it is read once it is restored"
            yield self._emission(None, [Unparsed(UNREADABLE, message, f"{paths.printable(file.path)}:1", "")])

    def _without_archived(self, tasks: list[Task]) -> list[Task]:
        """Leaves out those that were tried a moment ago, and forgets those that are read or gone."""
        if not self._archived:
            return tasks
        planned, now = {_hashed(task.file) for task in tasks}, time.monotonic()
        self._archived = {file: due for file, due in self._archived.items() if file in planned}
        return [task for task in tasks if self._archived.get(_hashed(task.file), 0) <= now]

    def _changed_meanwhile(self, file: StoredFile) -> None:
        """The next look sorts it out. But a run over everything must not pass off a part as the whole."""
        message = f"'{paths.printable(file.path)}' was removed or rewritten during the run"
        if self._config.read == "All":
            raise StageError(message, reason="InputChanged", retryable=True)
        if not self._config.follow:
            self._context.warn(message)

    def _read_file(self, task: Task, opened: InputFile, before: float, own: float) -> Iterator[Emission]:
        """`before` and `own` are shares of all that is to be read."""
        file, entry = task.file, task.entry
        begun = entry or Entry(file.path, task.key)
        begun = begun._replace(size=-1, version=UNPROVED * (not begun.is_proved), identity=opened.identity)

        # Taken first, or a rewrite meanwhile would pass for read. A bucket's ETag makes it needless.
        on_disk = self._source.storage.files_can_grow
        stored = opened.stored_checksum if opened.is_converted and on_disk else 0

        def finished(last: Entry, *, is_refused: bool = False) -> Entry:
            sealed = stored or (opened.sealed(last) if on_disk or is_refused else 0)
            return last._replace(size=file.size, version=task.version, stored=sealed)

        self._events += [] if entry else [Event("new-file", paths.printable(file.path))]
        turn_ends = time.monotonic() + _TURN_SECONDS
        for block in opened.blocks(begun, final=self._is_final(file)):
            if block.is_last and any(each.code == UNREADABLE for each in block.unparsed):
                self.missing = f"'{self._named(file)}' cannot be read. Mend that file, or remove it"
            for after, records, unparsed, lines in self._slices(block, file):
                if block.is_last:
                    after = finished(after, is_refused=True)
                self._offsets.swap(entry, entry := after)
                self._records_read[file.path] = self._records_read.get(file.path, 0) + len(records or ())
                emission = self._emission(records, unparsed)
                yield replace(
                    emission, lines=lines, explain=self._explain, files=[paths.printable(file.path)]
                )
            if not self._config.follow:
                self.share_read = before + own * opened.share_before(block.after)
            if self._config.follow and time.monotonic() > turn_ends:
                return
        if opened.is_waiting:
            self._waiting.add(file)
        else:
            count = self._records_read.pop(file.path, 0)
            if entry is None or entry.size < 0:
                self._events.append(Event("finished-file", paths.printable(file.path), records=count))
            self._offsets.swap(entry, finished(entry or begun))
            self.has_delivered |= task.entry is None and file.path not in self._retried

    def _slices(
        self, block: Block, file: StoredFile
    ) -> Iterator[tuple[Entry, Batch | None, Sequence[Unparsed], Callable[[], Sequence[int]] | None]]:
        """A block's records in batches, each with the rows among them that could not be parsed."""
        count = 0 if block.records is None else block.records.num_rows
        places, row = block.places or Places(count), block.done
        if block.records is None or count <= (skip := places.records_before(row)):
            yield block.after, None, block.unparsed[places.problems_between(0, row).stop :], None
            return
        self._note_texts(block.records, file)
        partition = self._source.partition_values(file.path)
        records = with_final_columns(block.records, self._reading, paths.printable(file.path), partition)
        # Batches of equal size, as a small one costs as much as a large one to evaluate.
        left = records.num_rows - skip
        size = -(-left // -(-left // self._context.batch_size))
        for start in range(skip, records.num_rows, size):
            is_last = start + size >= count
            end = places.rows if is_last else places.row_of(start + size)
            within = None if is_last else (*block.start, start + size, places.rows - end)
            unparsed, row = block.unparsed[places.problems_between(row, end)], end
            lines = block.lines and partial(_part, block.lines, start, size)
            yield block.after._replace(within=within), records.slice(start, size), unparsed, lines

    def _is_final(self, file: StoredFile) -> bool:
        """Whether the file's end is to be taken as it is."""
        may_grow = self._config.follow and self._source.storage.files_can_grow
        return not may_grow or time.time() - file.modified > seconds(self._config.last_line_wait)

    def _emission(self, records: Batch | None = None, unparsed: Sequence[Unparsed] = ()) -> Emission:
        memory = self._remembered()
        changed, self._memory = (None if memory == self._memory else memory), memory
        lag = 0.0 if self._oldest_unread is None else max(0.0, time.time() - self._oldest_unread)
        events, self._events = self._events, []
        return Emission(
            records, unparsed, Position(self._offsets.take_changes(), changed), lag, events=events
        )

    def _remembered(self) -> Json:
        memory = kinds.dump(self._reading.kinds) | {
            "mostFiles": self._offsets.most_files,
            "options": self._options,
        }
        if self._misordered:
            memory["misordered"] = sorted(self._misordered)
        if self._archived:
            memory["archived"] = sorted(self._archived)
        if self._reading.had:
            memory["had"] = sorted(self._reading.had)
        if self._reading.parquet is not None:
            memory["parquet"] = base64.b64encode(self._reading.parquet.serialize()).decode()
        if self._following_since is not None:
            memory["followingSince"] = self._following_since
        return memory

    def _recall(self, start: Position) -> None:
        self._offsets = Offsets(start, self._context.writer)
        self._memory = memory = start.memory or {"fields": []}
        self._reading.kinds = kinds.load(memory)
        self._reading.had = set(memory.get("had", ()))
        self._archived = dict.fromkeys(memory.get("archived", ()), 0.0)
        self._reading.keys = {entry.key for entry in (*self._offsets, *self._offsets.others)}
        declared = [column.name for column in self._config.declared()]
        for name in (each for each in memory.get("misordered", ()) if not fields_named(each, declared)):
            self._misordered[name] = self._context.catalog.misordered[self._context.stage, name] = (
                f"'{name}' is text, as earlier files had more than plain numbers or ISO dates in it. "
                "Give it a type in the origin's columnTypes, or VARCHAR to go by its spelling"
            )
        if memory.get("options", self._options) != self._options:
            # The new options may be just what a file needed of which nothing could be read.
            for entry in (each for each in self._offsets if not each.offset):
                self._retried.add(entry.path)
                self._offsets.swap(entry, None)
            # Or one whose rest was refused, as when its header is in another encoding.
            for entry in (each for each in self._offsets if each.stored and each.offset < each.size):
                if self._source.format_of(entry.path) == "csv":
                    self._offsets.swap(entry, entry._replace(size=-1, version=""))
        if "parquet" in memory:
            self._reading.parquet = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(memory["parquet"])))
        # With `read` stated, a run is to get all that the path names, or one delivery, and no file beside it.
        if self._config.follow or (self._source.storage.files_can_grow and not self._config.states_read()):
            # File times lag the clock by a tick.
            self._following_since = memory.get("followingSince", round(time.time() - 0.02, 3))


def _hashed(file: StoredFile) -> int:
    return zlib.crc32(f"{paths.printable(file.path)} {file.stamp}".encode())


def _part(lines: Callable[[], Sequence[int]], start: int, size: int) -> Sequence[int]:
    return lines()[start : start + size]
