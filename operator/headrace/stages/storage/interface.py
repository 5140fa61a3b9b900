"""Where files are kept: the one interface over a local path, a volume and a bucket.

Paths have forward slashes. Failures are `StageError`s that name the path and the cause.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import BinaryIO

from headrace.api.errors import StageError


@dataclass(frozen=True)
class StoredFile:
    path: str
    size: int
    modified: float
    # The time of the last write, or an ETag. A copy may keep it, and on a disk a writer can set it.
    version: str
    # Changes whenever the content does, and perhaps at other times.
    stamp: str


class ArchivedError(StageError):
    """The file is listed, but cannot be read until someone restores it."""


class Upload(ABC):
    """A file that is being written."""

    @abstractmethod
    def write(self, data: bytes | memoryview) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Makes the file and its name durable."""

    @abstractmethod
    def abort(self) -> None:
        """Drops what was written. It never fails."""


class Storage(ABC):
    # Whether files are appended to and renamed where they lie, as on a disk.
    files_can_grow = True

    @abstractmethod
    def list(self, folder: str, *, depth: int | None = None, hidden: bool = False) -> list[StoredFile]:
        """The files in a folder and `depth` levels below, by path. A missing folder has none."""

    @abstractmethod
    def stat(self, path: str) -> StoredFile | None:
        """None unless it is a file."""

    @abstractmethod
    def address(self, path: str) -> str:
        """The same for one file, whichever Connection or path leads to it."""

    @abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """A seekable reader. Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    def create(self, path: str) -> Upload:
        """Starts a file, and the folders above it."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Stores a whole file durably. A reader sees the old content or the new."""

    @abstractmethod
    def publish(self, staged: str, path: str) -> bool:
        """Moves a file durably and overwrites nothing. False if the file is under neither name."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Removes a file durably, if it is there."""

    def prune(self, folder: str) -> None:  # noqa: B027
        """Removes a folder if it is empty."""

    def read(self, path: str) -> bytes:
        """A whole file. Raises FileNotFoundError if there is none."""
        with self.open(path) as file:
            return file.read()
