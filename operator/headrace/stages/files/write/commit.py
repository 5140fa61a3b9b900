"""The names of output files, and the commit that makes staged ones visible."""

import hashlib
import json
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

from headrace.api.model import Json
from headrace.plugin.context import Writer
from headrace.stages.files import paths
from headrace.stages.files.storage import Storage, StoredFile

# A commit that names more files than this is kept in a file, as a Checkpoint is small.
_MOST_INLINE = 100
_PUBLISHED = re.compile(r"part-\d{8}T\d{12}-[0-9a-f]{12}-\d+-\d+\.[a-z.]+")


class Names:
    """Names that no other stage, Job, instance or epoch uses."""

    def __init__(self, writer: Writer, stage: str) -> None:
        self._writer = writer
        self._tag = hashlib.sha256(f"{writer.checkpoint_id}/{stage}".encode()).hexdigest()[:12]
        self._own = f"{self._tag}-{writer.instance}-{writer.epoch}"
        self._numbers = count()
        self._microsecond = 0

    def staged(self) -> str:
        return f".headrace-{self._own}-{next(self._numbers)}-staged"

    def published(self, extension: str) -> str:
        """Sorts after all that this writer named before, even if the clock is set back."""
        self._microsecond = max(time.time_ns() // 1000, self._microsecond + 1)
        second, fraction = divmod(self._microsecond, 1_000_000)
        return (
            f"part-{datetime.fromtimestamp(second, UTC):%Y%m%dT%H%M%S}{fraction:06}-{self._own}.{extension}"
        )

    def is_earlier(self, path: str, first_epoch: int) -> bool:
        """Whether Headrace published the file, other than by this stage in the run that began then."""
        name = path.rpartition("/")[2]
        own = re.search(rf"-{self._tag}-\d+-(\d+)\.", name)
        return bool(_PUBLISHED.fullmatch(name)) and not (own and int(own[1]) >= first_epoch)

    def is_abandoned(self, name: str) -> bool:
        found = re.fullmatch(rf"\.headrace-{self._tag}-(\d+)-(\d+)-\d+-staged", name)
        return bool(found and self._writer.owns(int(found[1])) and int(found[2]) < self._writer.epoch)


@dataclass(frozen=True)
class Commit:
    """Paths are relative to the folder."""

    folder: str
    # Each staged name, and the path that it is published as.
    publish: list[tuple[str, str]]
    # Each file to remove, and its version if someone might use its name again.
    remove: list[tuple[str, str | None]]

    def describe(self, storage: Storage, names: Names) -> Json:
        whole = {"publish": [*map(list, self.publish)], "remove": [*map(list, self.remove)]}
        if len(self.publish) + len(self.remove) <= _MOST_INLINE:
            return {"folder": self.folder, **whole}
        listing = names.staged()
        upload = storage.create(paths.join(self.folder, listing))
        upload.write(json.dumps(whole).encode())
        upload.finish()
        return {"folder": self.folder, "listing": listing}

    def apply(self, storage: Storage) -> None:
        # New files come first, so that a reader never finds the data missing.
        for staged, name in self.publish:
            storage.publish(paths.join(self.folder, staged), paths.join(self.folder, name))
        for name, version in self.remove:
            path = paths.join(self.folder, name)
            if version is None or ((file := storage.stat(path)) and file.version == version):
                storage.delete(path)
            while name := name.rpartition("/")[0]:
                storage.prune(paths.join(self.folder, name))


def commit(storage: Storage, described: Json) -> None:
    _read(storage, described).apply(storage)
    if "listing" in described:
        storage.delete(paths.join(described["folder"], described["listing"]))


def published(storage: Storage, described: Json) -> list[str]:
    return [paths.join(described["folder"], name) for _, name in _read(storage, described).publish]


def _read(storage: Storage, described: Json) -> Commit:
    folder, whole = described["folder"], described
    if "listing" in described:
        try:
            whole = json.loads(storage.read(paths.join(folder, described["listing"])))
        except FileNotFoundError:
            # It is removed last, so all was done.
            return Commit(folder, [], [])
    return Commit(folder, whole["publish"], whole["remove"])


def replaced(files: list[StoredFile], folder: str, format_: str) -> list[tuple[str, str | None]]:
    """The data files among these: ours, or of this format, at the top or in partition folders."""
    found = []
    for file in files:
        relative = paths.relative(file.path, folder)
        *folders, name = relative.split("/")
        ours = _PUBLISHED.fullmatch(name)
        if all("=" in each for each in folders) and (
            ours or name.removesuffix(".gz").endswith(f".{format_}")
        ):
            found.append((relative, None if ours else file.version))
    return found
