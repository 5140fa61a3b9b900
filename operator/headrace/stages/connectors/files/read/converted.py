"""Reads XML as JSON Lines and a workbook as CSV, so that types, titles and offsets work as they do there."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import BinaryIO

from headrace.api.installed import require_driver
from headrace.stages.connectors.files.read.input_file import Block, FilesReading, InputFile
from headrace.stages.connectors.files.read.offsets import Entry
from headrace.stages.connectors.files.read.text_file import TextFile
from headrace.stages.connectors.files.read.text_stream import TextStream
from headrace.stages.formats.compression import bounded
from headrace.stages.formats.decoder import Decoder, UnreadableError
from headrace.stages.formats.kinds import Kinds
from headrace.stages.formats.xml.decoder import XmlDecoder, xml_lines
from headrace.stages.storage.interface import StoredFile


class ConvertedFile(InputFile):
    """None of a damaged file is read, since it may only be unfinished."""

    is_converted = True

    def __init__(
        self, handle: BinaryIO, file: StoredFile, reading: FilesReading, cleanup: ExitStack, *, is_xml: bool
    ) -> None:
        super().__init__(handle)
        self._file = file
        self._reading = reading
        self._cleanup = cleanup
        self._is_xml = is_xml
        self._shape: Kinds = {}

    def holds(self, entry: Entry, *, quickly: bool = False) -> bool:
        # Release 0.1.0 kept a checksum of the converted text only, and converted some files otherwise.
        is_untouched = (entry.size, entry.version) == (self._file.size, self._file.version)
        return bool(is_untouched and entry.offset and not entry.within) or self._text_file.holds(entry)

    def blocks(self, entry: Entry, *, final: bool) -> Iterator[Block]:
        yield from self._text_file.blocks(entry, final=final)
        self.is_waiting = self._text_file.is_waiting

    @cached_property
    def _text_file(self) -> TextFile:
        spool = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        problem = None
        try:
            spool.writelines(bounded(self._lines(), self._file.size) if self._file.size else ())
        except UnreadableError as error:
            spool.truncate(0)
            problem = str(error)
        spool.seek(0)
        text = TextStream(spool, "utf-8", can_change=False)
        text.foreign = problem
        if self._is_xml and not problem:
            return _DecodedBy(XmlDecoder(self._reading, self._shape), text, self._file, self._reading)
        return TextFile(text, self._file, "jsonl" if self._is_xml else "csv", self._reading)

    def _lines(self) -> Iterator[bytes]:
        if self._is_xml:
            return xml_lines(self._handle, self._reading, self._shape)
        require_driver("openpyxl", "excel")
        from headrace.stages.formats.excel.decoder import csv_lines

        return csv_lines(self._handle, self._reading)


class _DecodedBy(TextFile):
    def __init__(self, decoder: Decoder, text: TextStream, file: StoredFile, reading: FilesReading) -> None:
        super().__init__(text, file, "jsonl", reading)
        self._given = decoder

    def _decoder(self, head: bytes) -> Decoder:
        return self._given
