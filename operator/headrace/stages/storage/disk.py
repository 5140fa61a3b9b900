"""Files on a disk: a volume, which no path may leave, or the engine's own file system."""

import errno
import os
import stat
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from headrace.api.errors import StageError
from headrace.stages.storage import paths
from headrace.stages.storage.interface import Storage, StoredFile, Upload

_LASTING = {errno.EROFS, errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST}
_CLOCK_TICK_NS = 10**7
# Where a file system keeps whole seconds, or only even ones.
_COARSE_TICK_NS = 2 * 10**9


@contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turns a failure of the disk into a message. A missing file is left to the caller."""
    try:
        yield
    except OSError as error:
        if isinstance(error, FileNotFoundError) and action == "read":
            raise
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = f"the disk is full: cannot {action} '{path}'; free some space or enlarge the volume"
            raise StageError(message, reason="DiskFull", retryable=True) from None
        in_the_way = error.errno in (errno.EEXIST, errno.ENOTDIR)
        cause = "a file stands where a folder is needed" if in_the_way else error.strerror or error
        raise StageError(
            f"cannot {action} '{path}': {cause}",
            reason="StorageFailed",
            retryable=error.errno not in _LASTING,
        ) from None


class Disk(Storage):
    def __init__(self, root: Path, *, confined: bool) -> None:
        self._root = root.resolve()
        self._confined = confined
        self._real_folder = lru_cache(maxsize=64)(lambda folder: os.path.realpath(self._locate(folder)))

    def address(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        return f"{self._real_folder(folder or slash)}/{name}"

    def list(self, folder: str, *, depth: int | None = None, hidden: bool = False) -> list[StoredFile]:
        found = []
        top = self._locate(folder)
        waiting: list[tuple[str, Path, tuple[Path, ...]]] = [(folder, top, (top.resolve(),))]
        while waiting:
            name, place, above = waiting.pop()
            for entry, status in self._entries(name, place, hidden):
                path = paths.join(name, entry.name)
                if stat.S_ISREG(status.st_mode):
                    found.append(_described(path, status))
                elif stat.S_ISDIR(status.st_mode) and (depth is None or len(above) <= depth):
                    real = Path(entry.path).resolve()
                    # A link to a folder above would never end.
                    waiting += [] if real in above else [(path, real, (*above, real))]
        return sorted(found, key=lambda file: file.path)

    def _entries(
        self, name: str, place: Path, hidden: bool
    ) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
        entries = []
        with explained("list", name), suppress(FileNotFoundError, NotADirectoryError):
            entries = list(os.scandir(place))
        for entry in entries:
            # Only root may open lost+found, which tops most block volumes.
            if entry.name == "lost+found" or (paths.is_hidden(entry.name) and not hidden):
                continue
            if entry.is_symlink() and not self._inside(Path(entry.path)):
                continue
            with explained("list", name), suppress(FileNotFoundError):
                yield entry, entry.stat()

    def stat(self, path: str) -> StoredFile | None:
        with explained("read", path), suppress(FileNotFoundError, NotADirectoryError):
            status = self._locate(path).stat()
            return _described(path, status) if stat.S_ISREG(status.st_mode) else None
        return None

    def is_folder(self, path: str) -> bool:
        with explained("list", path):
            return self._locate(path).is_dir()

    def open(self, path: str) -> BinaryIO:
        with explained("read", path):
            return self._locate(path).open("rb", buffering=0)

    def create(self, path: str) -> Upload:
        place = self._locate(path)
        with explained("write", path):
            _make_folder(place.parent)
            return _DiskUpload(path, place)

    def write(self, path: str, data: bytes) -> None:
        if not data:
            # An empty file is never half written, and a kill would leave its draft behind.
            with explained("write", path):
                _make_folder((place := self._locate(path)).parent)
                place.write_bytes(b"")
                _sync_folder(place.parent)
            return
        draft = paths.join(path.rpartition("/")[0], f".{uuid.uuid4().hex}.tmp")
        upload = self.create(draft)
        try:
            upload.write(data)
            upload.finish()
            with explained("write", path):
                _sync_folder(self._locate(draft).replace(self._locate(path)).parent)
        except StageError:
            upload.abort()
            raise

    def publish(self, staged: str, path: str) -> bool:
        # A rename, not a link: with a link, a crash would leave the staged name behind, and a repeated
        # commit would bring back a file that a consumer had since removed.
        source, target = self._locate(staged), self._locate(path)
        with explained("publish", path):
            if os.path.lexists(target) and source.exists():
                raise StageError(f"cannot publish '{path}': another file has that name", reason="FileExists")
            # Another engine may move the file at the same moment, or prune the new folder.
            is_moved = False
            while source.exists():
                with suppress(FileNotFoundError):
                    _make_folder(target.parent)
                    source.rename(target)
                    is_moved = True
            with suppress(FileNotFoundError):
                _sync_folder(target.parent)
            return is_moved or target.exists()

    def delete(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        place = self._locate(folder) / name
        with explained("remove", path), suppress(FileNotFoundError):
            place.unlink()
            _sync_folder(place.parent)

    def prune(self, folder: str) -> None:
        with suppress(OSError):
            self._locate(folder).rmdir()

    def _locate(self, path: str) -> Path:
        place = self._root / (path.lstrip("/") if self._confined else path)
        if not self._inside(place):
            raise StageError(f"the path '{path}' leads out of its volume", reason="PathOutsideVolume")
        return place

    def _inside(self, place: Path) -> bool:
        return not self._confined or Path(os.path.realpath(place)).is_relative_to(self._root)


class _DiskUpload(Upload):
    def __init__(self, path: str, place: Path) -> None:
        self._path = path
        self._place = place
        self._file = place.open("xb")

    def write(self, data: bytes | memoryview) -> None:
        with explained("write", self._path):
            self._file.write(data)

    def finish(self) -> None:
        with explained("write", self._path):
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
            _sync_folder(self._place.parent)

    def abort(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            self._place.unlink()


def _described(path: str, status: os.stat_result) -> StoredFile:
    # No program can set ctime. But it moves in ticks, and within one a second write would not show.
    now, changed = time.time_ns(), status.st_ctime_ns
    tick = _CLOCK_TICK_NS if changed % 10**9 else _COARSE_TICK_NS
    times = (status.st_mtime_ns, changed, now * (0 <= now - changed < tick))
    stamp = f"{zlib.crc32(repr(times).encode()):x}"
    return StoredFile(path, status.st_size, status.st_mtime, f"{status.st_mtime_ns:x}", stamp)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder, and have no need to.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
