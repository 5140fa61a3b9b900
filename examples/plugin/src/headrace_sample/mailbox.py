"""A type of Connection, and a destination that writes to it exactly once."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from uuid import uuid4

from pydantic import Field

from headrace.plugin import ConnectionConfig, Context, Dataset, Destination, DestinationConfig, Write

if TYPE_CHECKING:
    from headrace.plugin import Batch, Rejected


class Mailbox(ConnectionConfig):
    folder: str = Field(description="Where the letters go.")

    def address(self) -> str:
        return f"mailbox://{self.folder}"


class Post(DestinationConfig):
    """Writes one letter for each checkpoint."""

    connection: str = Field(description="A mailbox Connection.")

    def connections(self) -> dict[str, tuple[str, ...]]:
        return {self.connection: ("mailbox",)}

    def datasets(self, connections: Mapping[str, ConnectionConfig]) -> list[Dataset]:
        return [Dataset(connections[self.connection].address(), self.connection)]

    def table_write(self, table: str | None) -> Write:
        return Write(keeps_types="Json")

    def guarantee(self) -> Literal["ExactlyOnce"]:
        return "ExactlyOnce"

    def open(self, context: Context) -> Destination:
        mailbox = context.connections[self.connection].config
        assert isinstance(mailbox, Mailbox)
        return Letters(context.mounts.workdir / mailbox.folder)


class Letters(Destination):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._records: list[object] = []

    def write(self, batch: Batch) -> list[Rejected]:
        from headrace.plugin import without_metadata

        self._records += without_metadata(batch).to_pylist()
        return []

    def prepare(self) -> str | None:
        if not self._records:
            return None
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / f".{(name := uuid4().hex)}").open("w") as file:
            json.dump(self._records, file, default=str)
            file.flush()
            os.fsync(file.fileno())
        self._records = []
        return name

    def commit(self, staged: str) -> None:
        # A commit may be repeated.
        with suppress(FileNotFoundError):
            (self._folder / f".{staged}").rename(self._folder / f"{staged}.json")
