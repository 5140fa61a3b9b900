"""Keeps the pieces of a large state: files that are written once, and that checkpoints then name.

A piece is durable before the swap that first names it. It is removed only by an engine that has stored
a checkpoint without it, and its head, and still has its epoch after that. Any successor starts from
that checkpoint or a later one, and so never needs it.
"""

import re
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from zlib_ng import zlib_ng

from headrace.api.errors import StageError
from headrace.plugin.context import Writer
from headrace.stages.storage.interface import Storage

# The instance, the epoch, a random part and the checksum.
_NAME = re.compile(r"\d+/(\d+)-[0-9a-f]+-[0-9a-f]{8}\.piece$")
_START_OVER = "or, to start over, remove the Job's output and reset it"


class Folder(NamedTuple):
    storage: Storage
    path: str


class Pieces:
    def __init__(self, writer: Writer, folders: Sequence[Folder], *, has_room: bool) -> None:
        """New pieces go to the first folder. Another may have those from before the Job had a stateStore."""
        self._writer = writer
        self._folders = folders
        self.has_room = has_room and bool(folders)
        # Those known to be in the first folder.
        self._present: set[str] = set()
        # None until it has looked for what its predecessors left.
        self._named: set[str] | None = None

    def put(self, content: bytes) -> str:
        storage, path = self._folders[0]
        # After a wipe, an epoch can be given out again.
        unique = uuid.uuid4().hex[:16]
        name = f"{self._writer.instance}/{self._writer.epoch:010}-{unique}-{_ending(content)}"
        storage.write(f"{path}/{name}", content)
        self._present.add(name)
        return name

    def has(self, name: str) -> bool:
        return name in self._present

    def get(self, name: str) -> bytes:
        for folder in self._folders:
            with suppress(FileNotFoundError):
                content = folder.storage.read(f"{folder.path}/{name}")
                if not name.endswith(_ending(content)):
                    message = f"{folder.path}/{name} is damaged. Put back a copy of it; {_START_OVER}"
                    raise StageError(message, reason="StateMissing")
                if folder is self._folders[0]:
                    self._present.add(name)
                return content
        raise StageError(
            f"the Checkpoint names {name}, a piece of its state that is missing. Give the Job the stateStore "
            f"or the state folder that it had, with all its files; {_START_OVER}",
            reason="StateMissing",
            retryable=True,
        )

    def collect(self, named: Collection[str], is_granted: Callable[[], bool]) -> None:
        """Once a checkpoint and its head are stored, removes this instance's pieces that it does not name."""
        if self._named is None or not (self._named | self._present).issubset(named):
            unneeded = self._unneeded(self._writer.instance, named)
            if unneeded and not is_granted():
                return
            self._present.intersection_update(named)
            _remove(unneeded)
        self._named = set(named)

    def collect_retired(self, instance: int) -> None:
        """Once its Checkpoint and its head hold no state. If it runs again, that is under a later epoch."""
        _remove(self._unneeded(instance, ()))

    def _unneeded(self, instance: int, named: Collection[str]) -> list[tuple[Storage, str]]:
        return [
            (storage, file.path)
            for storage, path in self._folders
            for file in storage.list(f"{path}/{instance}")
            if (match := _NAME.search(file.path))
            and int(match[1]) <= self._writer.epoch
            and match[0] not in named
        ]


def _ending(content: bytes) -> str:
    return f"{zlib_ng.crc32(content):08x}.piece"


def _remove(files: Sequence[tuple[Storage, str]]) -> None:
    for storage, path in files:
        storage.delete(path)
