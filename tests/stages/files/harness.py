"""Drives the file stages as the engine does, on a volume in a temporary folder."""

import io
import json
import queue
import random
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from headrace.plugin.batch import without_metadata
from headrace.plugin.context import Context, Mounts, OpenConnection, Writer
from headrace.plugin.origin import Position
from headrace.stages.connectors.files.config import FilesRead, FilesWrite
from headrace.stages.storage.volume import Volume
from tests.support.waiting import eventually

ROWS = 200_000


@dataclass
class Read:
    position: Position = field(default_factory=Position)
    batches: list = field(default_factory=list)
    unparsed: list = field(default_factory=list)

    def add(self, emission):
        moved = [dict(emission.position.splits), emission.position.memory]
        stored = json.loads(json.dumps(moved, sort_keys=True))
        self.position = self.position.then(Position(*stored))
        self.batches += [] if emission.records is None else [emission.records]
        self.unparsed += emission.unparsed

    @property
    def rows(self):
        return [row for batch in self.batches for row in without_metadata(batch).to_pylist()]

    def column(self, name):
        return [row.get(name) for row in self.rows]

    @property
    def places(self):
        return [each.position for each in self.unparsed]

    @property
    def tracked(self):
        return sorted(entry[0] for entries in self.position.splits.values() for entry in entries)


class Lake:
    def __init__(self, root, config=None, secrets=None):
        self.root = root / "volumes" / "lake"
        self.root.mkdir(parents=True, exist_ok=True)
        self.warnings = []
        mounts = Mounts(root / "volumes", root / "secrets", root)
        self.connection = OpenConnection("lake", config or Volume(claim_name="lake"), secrets or {}, mounts)
        self.context = Context(
            "stage",
            Writer("job"),
            "run",
            mounts,
            root,
            {"lake": self.connection},
            warn=self.warnings.append,
            job="job",
            owner="default/job",
        )

    def put(self, name, content, mode="wb"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return path

    def append(self, name, content):
        return self.put(name, content, "ab")

    def origin(self, path, context=None, **options):
        config = FilesRead.model_validate({"connection": "lake", "path": path, **options})
        return config.open(replace(self.context, **context or {}))

    def read(self, path, after=None, *, emissions=None, context=None, **options):
        result = Read(after.position if after else Position())
        with closing(self.origin(path, context, **options).read(result.position)) as stream:
            for count, emission in enumerate(stream, 1):
                result.add(emission)
                if count == emissions:
                    break
        return result

    @contextmanager
    def following(self, path, after=None, *, writer=None, **options):
        """Yields a function that waits until a condition holds of what has been read."""
        stopping, arrivals = threading.Event(), queue.SimpleQueue()
        context = {"stopping": stopping, "writer": writer or self.context.writer}
        origin = self.origin(path, context, follow=True, pollInterval="10ms", **options)
        result = Read(after.position if after else Position())
        stream = origin.read(result.position)
        result.add(next(stream))
        thread = threading.Thread(target=lambda: [arrivals.put(each) for each in stream])
        thread.start()

        def caught_up():
            while not arrivals.empty():
                result.add(arrivals.get())
            return result

        def until(condition):
            eventually(lambda: condition(caught_up()), interval=0.01)
            return result

        try:
            yield until
        finally:
            stopping.set()
            thread.join()
            caught_up()

    def destination(self, path="out", context=None, **options):
        config = FilesWrite.model_validate({"connection": "lake", "path": path, **options})
        return config.open(replace(self.context, **context or {}))

    def write(self, *batches, **options):
        with closing(self.destination(**options)) as destination:
            for batch in batches:
                assert not destination.write(pa.table(batch))
            if staged := json.loads(json.dumps(destination.prepare())):
                destination.commit(staged)
            destination.forget_commits()
        return staged

    def files(self, folder="out"):
        return sorted(path for path in (self.root / folder).rglob("*") if path.is_file())

    def text(self, folder="out"):
        return "".join(path.read_bytes().decode() for path in self.files(folder))


def lines(*numbers):
    return "".join(f'{{"n": {number}}}\n' for number in numbers)


def large_parquet(middle):
    """Over 1 MiB, and only its middle depends on the argument."""
    numbers = random.Random(1).sample(range(10, 10**9), ROWS)
    numbers[0], numbers[ROWS // 2] = 0, middle
    buffer = io.BytesIO()
    pq.write_table(pa.table({"n": numbers}), buffer, compression="none", use_dictionary=False)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()
