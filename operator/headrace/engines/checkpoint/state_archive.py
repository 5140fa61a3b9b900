"""A Job's folder in its stateStore: large payloads, and a copy of each instance's latest Checkpoint.

The swap of the Checkpoint resource decides what happened. The copy, called a head, is written after
that swap and before any output is published. So if the cluster is lost, the newest head covers all
that was ever published. Files are named by epoch and sequence and never change, so a fenced engine
that wakes up can only add an older one.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from headrace.api.checkpoint import FORMAT_VERSION, CheckpointSpec
from headrace.engines.checkpoint.handle import newer_format
from headrace.stages.storage.interface import Storage

_NAME = re.compile(r"(\d+)/(\d+)-(\d+)-(.+)\.(head\.json|payload\.zlib)$")


class _Entry(NamedTuple):
    instance: int
    epoch: int
    sequence: int
    checkpoint_id: str
    suffix: str

    def __str__(self) -> str:
        return f"{self.instance}/{self.epoch:010}-{self.sequence:012}-{self.checkpoint_id}.{self.suffix}"


class StateArchive:
    def __init__(self, storage: Storage, folder: str) -> None:
        self._storage = storage
        self._folder = folder

    def heads(self) -> dict[int, CheckpointSpec]:
        """The newest head of each instance. Raises FileNotFoundError if its writer has just moved on."""
        latest = {
            entry.instance: entry
            for entry in sorted(self._entries(self._folder))
            if entry.suffix == "head.json"
        }
        heads = {
            instance: CheckpointSpec.model_validate_json(self.get_blob(str(entry)))
            for instance, entry in latest.items()
        }
        for head in heads.values():
            if head.format_version > FORMAT_VERSION:
                raise newer_format(f"the state in {self._folder}", head.format_version)
        return heads

    def put_head(self, spec: CheckpointSpec) -> None:
        head = _Entry(spec.instance, spec.state.epoch, spec.state.sequence, spec.id, "head.json")
        self._storage.write(f"{self._folder}/{head}", spec.model_dump_json(exclude_none=True).encode())
        for entry in self._entries(f"{self._folder}/{spec.instance}"):
            # The state before this one stays, for a peer that is reading it now.
            outdated = entry.epoch <= head.epoch and entry.sequence < head.sequence - 1
            if (outdated or entry.checkpoint_id != spec.id) and str(entry) != spec.state.blob:
                self._storage.delete(f"{self._folder}/{entry}")

    def put_blob(self, spec: CheckpointSpec, content: bytes) -> str:
        name = str(_Entry(spec.instance, spec.state.epoch, spec.state.sequence, spec.id, "payload.zlib"))
        self._storage.write(f"{self._folder}/{name}", content)
        return name

    def get_blob(self, name: str) -> bytes:
        return self._storage.read(f"{self._folder}/{name}")

    def _entries(self, folder: str) -> Iterator[_Entry]:
        for stored in self._storage.list(folder):
            if match := _NAME.search(stored.path):
                yield _Entry(int(match[1]), int(match[2]), int(match[3]), match[4], match[5])
