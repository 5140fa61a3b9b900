"""The options of `errors.read`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

from pydantic import AwareDatetime, Field

from headrace.api.job import Guarantee
from headrace.api.model import ObjectName, StageName
from headrace.plugin.config import Column, Connections, Dataset, FieldName, OriginConfig
from headrace.plugin.context import Context
from headrace.plugin.contract import Scan
from headrace.stages.connectors.files.config import FilesRead

if TYPE_CHECKING:
    from headrace.plugin.origin import Origin

_COLUMNS = {
    "job": "VARCHAR",
    "version": "BIGINT",
    "stage": "VARCHAR",
    "time": "VARCHAR",
    "metadata": "JSON",
    "record": "JSON",
}


class ErrorsRead(OriginConfig):
    """Reads stored error records, and emits each as it had entered its stage. `headrace replay` uses it."""

    connection: ObjectName | None = Field(default=None, description="As in files.read.")
    path: str = Field(min_length=1, description="The files that an error lane was written to.")
    stage: StageName = Field(description="The stage whose error records to take.")
    jobs: list[ObjectName] = Field(description="The Jobs whose error records to take.")
    since: AwareDatetime | None = Field(default=None, description="Leave out earlier errors.")
    until: AwareDatetime | None = Field(default=None, description="Leave out errors from this time on.")
    retries: ObjectName | None = Field(
        default=None, description="A Job whose error records to take whatever their time: the replay itself."
    )
    unneeded: list[FieldName] = Field(
        default=[], description="Fields that the records may have left out. They come back as NULL."
    )
    removed: list[str] = Field(default=[], description="Fields that no longer reach the stage, to leave out.")
    masks: dict[str, list[str]] = Field(
        default={}, description="What the records' metadata.masks must say of the fields that they have."
    )
    alike_versions: list[int] = Field(
        default=[], description="Versions that mask alike, for records of the first Job that note no masks."
    )

    def files(self) -> FilesRead:
        columns = [Column(name=name, type=type_) for name, type_ in _COLUMNS.items()]
        return FilesRead(connection=self.connection, path=self.path, columns=columns)

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return self.files().connections()

    def datasets(self, connections: Connections) -> list[Dataset]:
        return self.files().datasets(connections)

    def table_scan(self, table: str | None) -> Scan:
        return Scan()

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def needs_whole_run(self) -> bool:
        """So that a replay which must refuse one record has published none."""
        return True

    def source(self, connections: Connections) -> str:
        return describe_window(self.stage, self.since, self.until)

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.replay.origin import StoredErrors

        return StoredErrors(self, context)


def describe_window(stage: str, since: datetime | None, until: datetime | None) -> str:
    """It stays in the replay's Checkpoint, where a later replay finds what has been done."""
    start, end = (moment.isoformat() if moment else ".." for moment in (since, until))
    return f"errors of {stage} in {start}/{end}"


def read_window(source: str) -> tuple[str, datetime | None, datetime | None]:
    stage, _, interval = source.removeprefix("errors of ").partition(" in ")
    since, until = (None if text == ".." else datetime.fromisoformat(text) for text in interval.split("/"))
    return stage, since, until
