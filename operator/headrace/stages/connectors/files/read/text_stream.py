"""A text file as a stream of UTF-8, however it was compressed and encoded. Offsets count these bytes."""

from __future__ import annotations

import codecs
import json
import os
from typing import BinaryIO

from zlib_ng.zlib_ng import crc32

from headrace.stages.formats.compression import Unpacked

HEAD_BYTES = 64 << 10
TAIL_BYTES = 1024
_CHUNK_BYTES = 1 << 20
_BY_MARK = ("utf-8-sig", "utf-16", "utf-32")
_OTHER_KINDS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or set format: xlsx",
    b"\xd0\xcf\x11\xe0": "a workbook in Excel's old format; save it as .xlsx or CSV",
    b"Obj\x01": "Avro; set format: avro",
    b"PAR1\x15": "Parquet; set format: parquet",
    b"\x50\x2a\x4d\x18": "compressed by pzstd; compress it with zstd -T0 instead",
    b"\x04\x22\x4d\x18": "compressed with lz4; unpack it, or use gzip, bzip2, xz or zstd",
}

# What cannot be decoded becomes a byte that UTF-8 never has, so that only its own line is refused.
codecs.register_error("headrace-mark", lambda error: ("\udcff", getattr(error, "end", 0)))


class RewrittenError(Exception):
    """What was read a moment ago is no longer there: the file was truncated."""


class TextStream:
    def __init__(self, file: BinaryIO, encoding: str | None, *, can_change: bool) -> None:
        self.file = file
        self._can_change = can_change
        self._encoding, self._old_mac = "utf-8", False
        self.offset, self.tail = 0, b""
        self._rewind()
        raw = self._unpacked.read(HEAD_BYTES)
        self._encoding = _encoding_of(raw, encoding)
        # Why the file is not text at all, if so.
        self.foreign = next((kind for magic, kind in _OTHER_KINDS.items() if raw.startswith(magic)), None)
        self._rewind()
        self.head, self.head_damage = self.read(HEAD_BYTES), self.damage
        if b"\n" not in self.head and b"\r" in self.head[:-1]:
            self._old_mac = True
            self.head = self.head.replace(b"\r", b"\n")
        self._rewind()

    @property
    def damage(self) -> str | None:
        """Why the text ends before the file does, if so."""
        return self._unpacked.damage

    def read(self, size: int) -> bytes:
        """Shorter than `size` only at the end."""
        data = self._read_in_place(size) if self.is_plain() else self._read_decoded(size)
        self.offset += len(data)
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        return data

    def checksum(self, offset: int) -> int | None:
        """The CRC of all before `offset`, where it then stands. None if the text is shorter."""
        self._rewind()
        crc = 0
        while self.offset < offset and (data := self.read(min(_CHUNK_BYTES, offset - self.offset))):
            crc = crc32(data, crc)
        return crc if self.offset == offset else None

    def seek(self, offset: int) -> None:
        """Goes there, and leaves the bytes before it in `tail`."""
        if not self.is_plain():
            self.checksum(offset)
            return
        self.offset, self.tail = max(0, offset - TAIL_BYTES), b""
        self.read(offset - self.offset)

    def after_zeros(self) -> tuple[int, bytes]:
        """How many NULs it begins with, and the head of what follows them."""
        if not self.head.startswith(b"\0"):
            return 0, self.head
        self._rewind()
        while (data := self.read(_CHUNK_BYTES)) and data == bytes(len(data)):
            pass
        rest = data.lstrip(b"\0")
        return self.offset - len(rest), (rest + self.read(HEAD_BYTES))[:HEAD_BYTES]

    def undecoded(self) -> TextStream | None:
        """The text as it is without the option `encoding`, if that differs."""
        if self._encoding.startswith("utf"):
            return None
        return TextStream(self.file, None, can_change=self._can_change)

    def offset_of(self, undecoded: int) -> int:
        """The offset that stands for one in the undecoded text."""
        self._rewind()
        offset = 0
        while undecoded and (raw := self._unpacked.read(min(undecoded, _CHUNK_BYTES))):
            offset, undecoded = offset + len(self._in_utf8(raw)), undecoded - len(raw)
        self._rewind()
        return offset

    def stored_offset(self) -> int:
        """About how far it has read, in the bytes on the disk."""
        return self.offset if self.is_plain() else self.file.tell()

    def is_larger_than(self, size: int) -> bool:
        """Whether the file has grown past this size on the disk."""
        return self._can_change and os.fstat(self.file.fileno()).st_size > size

    def is_plain(self) -> bool:
        return self._encoding == "utf-8" and not (self._unpacked.is_compressed or self._old_mac)

    def _rewind(self) -> None:
        self._unpacked = Unpacked(self.file)
        self._decoder = codecs.getincrementaldecoder(self._encoding)("headrace-mark")
        self._decoded = bytearray()
        self.offset, self.tail = 0, b""

    def _read_in_place(self, size: int) -> bytes:
        self.file.seek(self.offset)
        data = self.file.read(size)
        # After a copy-truncate, the bytes at this offset belong to other lines.
        if self._can_change:
            self.file.seek(self.offset - len(self.tail))
            if self.file.read(len(self.tail)) != self.tail:
                raise RewrittenError
        return data

    def _read_decoded(self, size: int) -> bytes:
        while len(self._decoded) < size and (raw := self._unpacked.read(min(size, _CHUNK_BYTES))):
            raw = self._in_utf8(raw)
            self._decoded += raw.replace(b"\r", b"\n") if self._old_mac else raw
        data = bytes(self._decoded[:size])
        del self._decoded[:size]
        return data

    def _in_utf8(self, raw: bytes) -> bytes:
        if self._encoding == "utf-8":
            return raw
        return self._decoder.decode(raw).encode("utf-8", "surrogateescape")


def _encoding_of(raw: bytes, declared: str | None) -> str:
    """A byte order mark beats the option. That of UTF-8 stays in the text, as offsets count it."""
    found = json.detect_encoding(raw)
    if declared and found not in _BY_MARK and not found.startswith(f"{declared}-"):
        return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(declared, declared)
    # Zeros at the start are what a truncated log has. See `after_zeros`.
    return "utf-8" if found == "utf-8-sig" or (found == "utf-32-be" and not declared) else found
