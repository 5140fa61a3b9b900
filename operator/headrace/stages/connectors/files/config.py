"""The options of `files.read` and `files.write`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AwareDatetime, Field, ValidationInfo, field_validator, model_validator

from headrace.api.job import Guarantee
from headrace.api.model import Duration, ObjectName
from headrace.api.plan import EVENTS
from headrace.plugin.config import (
    Connections,
    Dataset,
    DestinationConfig,
    FieldName,
    OriginConfig,
    StageConfig,
    WriteMode,
    scan_of,
)
from headrace.plugin.contract import Layout, Scan, Write
from headrace.sql.fields import require_distinct
from headrace.sql.flow import KeptTypes
from headrace.sql.metadata import SOURCE, MetadataField
from headrace.stages.formats import avro
from headrace.stages.formats.options import DeclaredColumns, Delimiter, ReadOptions
from headrace.stages.storage import partitions, paths

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Origin
    from headrace.plugin.tables import TableInfo


_SIZE = r"^([1-9][0-9]*)(Ki|Mi|Gi)$"
_TYPES_KEPT: dict[str, KeptTypes] = {
    "parquet": "All",
    "avro": "All",
    "csv": "Csv",
    "xml": "None",
    "xlsx": "Csv",
    "text": "None",
}
_SHIFT = {"Ki": 10, "Mi": 20, "Gi": 30}


class _Located(StageConfig):
    connection: ObjectName | None = Field(
        default=None, description="A volume or s3 Connection. Without one, the path is on the engine's disk."
    )
    path: str

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str, info: ValidationInfo) -> str:
        if "\0" in path:
            raise ValueError("a path cannot hold a NUL character")
        if re.match(r"[a-z0-9]+://", path):
            raise ValueError("a path is not a URL; name a Connection, and give the path within it")
        if info.data.get("connection") and paths.escapes(path):
            raise ValueError("a path cannot leave its Connection by '..'")
        return path

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("volume", "s3")} if self.connection else {}

    def location(self) -> str:
        """The path as its Storage takes it. Within a Connection, a leading slash is the top."""
        return self.path.lstrip("/") if self.connection else self.path

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def _dataset(self, connections: Connections, folder: str, pattern: str | None, layout: Layout) -> Dataset:
        if self.connection is None:
            return Dataset(f"file://{folder or '.'}", pattern=pattern, pod_local=True, layout=layout)
        address = connections[self.connection].address()
        return Dataset(f"{address}/{folder}".removesuffix("/"), self.connection, pattern, layout=layout)


class _Selecting(_Located, OriginConfig):
    path: str = Field(min_length=1, description="A file, a folder, or a glob with *, ?, [a-z] and **.")
    match: re.Pattern[str] | None = Field(
        default=None, description="Only files in whose path this regular expression is found."
    )
    modified_after: AwareDatetime | None = Field(
        default=None, description="Only files that were changed after this time, as 2026-12-01T06:00:00Z."
    )
    allow_no_files: bool = Field(
        default=False, description="Whether it counts as an empty source if no file matches."
    )
    format: paths.Format | None = Field(default=None, description="By default, from each file's extension.")


class _Following(DeclaredColumns, _Selecting):
    """The order of these bases is that of the options in the reference."""

    follow: bool = Field(default=False, description="Keep waiting for new files and new lines.")
    poll_interval: Duration | None = Field(
        default=None, description="How often follow looks: by default 250ms, and 10s on S3."
    )
    last_line_wait: Duration = Field(
        default="5m", description="How long follow waits for the line break after a file's last line."
    )


class FilesRead(ReadOptions, _Following):
    """Reads JSON Lines, JSON, CSV, Parquet, Avro, XML, Excel or text files, each once."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.columns and self.column_types:
            raise ValueError("give either columns or columnTypes")
        require_distinct(column.name for column in self.declared())
        if self.follow and self.read == "All":
            raise ValueError("follow never ends a run, so it cannot go with read: All")
        return self

    def selection(self) -> paths.Selection:
        return paths.select(self.location())

    def datasets(self, connections: Connections) -> list[Dataset]:
        selection = self.selection()
        return [self._dataset(connections, selection.folder, selection.pattern, self.layout())]

    def layout(self) -> Layout:
        return Layout(
            format=self.format,
            header=self.header,
            delimiter=self.delimiter,
            quote=self.quote,
            encoding=self.encoding,
            match=self.match.pattern if self.match else None,
            skip_rows=self.skip_rows or 0,
            records_field=self.records_field,
            infers_types=self.infer_types,
            decimal_separator=self.decimal_separator,
            columns=() if self.header else tuple(each.name for each in self.columns or ()),
        )

    def table_scan(self, table: str | None) -> Scan:
        return scan_of(self.columns, self.column_types)

    def continuous(self) -> bool:
        return self.follow

    def may_read(self, table: str | None) -> bool:
        return table is None

    def reads_data_at_rest(self) -> bool:
        return True

    def metadata_given(self) -> frozenset[str]:
        return frozenset({SOURCE})

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.files.read.origin import FilesOrigin

        return FilesOrigin(self, context)


class FilesWrite(_Located, DestinationConfig):
    """Writes files of any format that files.read takes into a folder, each record exactly once."""

    path: str = Field(min_length=1, description="The folder.")
    format: paths.Format = Field(default="jsonl", description="The format of the files.")
    compression: Literal["none", "gzip", "snappy", "zstd"] | None = Field(
        default=None, description="By default none, and snappy for parquet. The text formats take only gzip."
    )
    mode: Literal["Append", "Replace", "ReplacePartitions"] = Field(
        default="Append",
        description="Add to the folder, replace its data, or replace the partitions written. "
        "It must be stated to append the same records again.",
    )
    partition_by: list[FieldName] = Field(
        default=[], description="Fields that become folders, such as country=DE, instead of columns."
    )
    keep_other_partitions: bool = Field(
        default=False,
        description="ReplacePartitions behind read: All: keep a partition that the input no longer has.",
    )
    per_table: bool = Field(default=False, description="Give each table the folder PATH/SCHEMA.TABLE.")
    take_over_from: list[Annotated[str, Field(min_length=1)]] = Field(
        default=[], description="Jobs whose output this one takes over, as after a rename."
    )
    max_file_size: str = Field(
        default="256Mi", pattern=_SIZE, description="A new file starts at about this size, in Ki, Mi or Gi."
    )
    include_metadata: list[MetadataField] = Field(default=[], description="The record metadata to write.")
    delimiter: Delimiter = Field(default=",", description="csv: what separates fields.")
    header: bool = Field(default=True, description="csv: whether each file starts with the fields' names.")
    escape_formulas: bool = Field(
        default=False, description="csv: put an apostrophe before text that a spreadsheet would calculate."
    )
    byte_order_mark: bool = Field(default=False, description="csv: start with the mark that Excel needs.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "*" in self.path:
            raise ValueError("path is the folder to write into, and cannot be a glob")
        if self.mode == "ReplacePartitions" and not self.partition_by:
            raise ValueError("mode ReplacePartitions needs partitionBy")
        require_distinct(self.partition_by)
        if self.format in ("avro", "xlsx") and self.compression:
            raise ValueError(f"{self.format} compresses itself, so leave compression out")
        if self.format != "parquet" and self.compression in ("snappy", "zstd"):
            raise ValueError(f"{self.format} can be compressed only with gzip")
        return self

    def folder(self) -> str:
        return paths.normalise(self.location())

    def extension(self) -> str:
        return self.format.replace("text", "txt") + (
            ".gz" if self.compression == "gzip" and self.format != "parquet" else ""
        )

    def max_file_bytes(self) -> int:
        return int(self.max_file_size[:-2]) << _SHIFT[self.max_file_size[-2:]]

    def layout(self) -> Layout:
        layout = Layout(
            format=self.format,
            compression=self.compression,
            ending=f".{self.extension()}",
            per_table=self.per_table,
            partitions=tuple(self.partition_by),
            keeps_earlier_files=self.mode != "Replace",
            encoding=None if self.format in ("parquet", "avro", "xlsx") else "utf-8",
        )
        if self.format != "csv":
            return layout
        encoding = "utf-8-sig" if self.byte_order_mark else "utf-8"
        layout = replace(layout, escapes_formulas=self.escape_formulas)
        return replace(layout, header=self.header, delimiter=self.delimiter, quote='"', encoding=encoding)

    def datasets(self, connections: Connections) -> list[Dataset]:
        layout = self.layout()
        return [self._dataset(connections, self.folder(), f"*{layout.ending}", layout)]

    def datasets_fed(self, connections: Connections, tables: Sequence[str | None]) -> list[Dataset]:
        (whole,) = self.datasets(connections)
        if not self.per_table:
            return [whole]
        own = replace(whole, layout=replace(self.layout(), per_table=False))
        return [
            replace(own, id=f"{whole.id}/{partitions.visible_name(table)}", table=table) if table else whole
            for table in tables or [None]
        ]

    def table_write(self, table: str | None) -> Write:
        return Write(
            partitions=self.partition_by,
            keeps_types=_TYPES_KEPT.get(self.format, "Json"),
            takes_one_column=self.format == "text",
            name_pattern=avro.NAME_PATTERN if self.format == "avro" else None,
        )

    def needs_whole_run(self) -> bool:
        return self.mode != "Append"

    def write_mode(self, table: TableInfo | None) -> WriteMode:
        return super().write_mode(table) if "mode" in self.model_fields_set else "Unstated"

    def lanes(self) -> tuple[str, ...]:
        return (EVENTS,)

    def refuses_changelog(self) -> str | None:
        if self.mode == "Append" and "_hr_op" in self.include_metadata:
            return None
        return "files can only record them: use mode Append, and put _hr_op in includeMetadata"

    def single_writer(self) -> str | None:
        return (
            None
            if self.mode == "Append"
            else f"in mode {self.mode}, instances would remove each other's files"
        )

    def open(self, context: Context) -> Destination:
        from headrace.stages.connectors.files.write.destination import FilesDestination

        return FilesDestination(self, context)
