"""A text file as a stream of UTF-8, however it was compressed and encoded. Offsets count these bytes."""

import codecs
import gzip
import os
import zlib
from typing import BinaryIO

from zlib_ng.zlib_ng import crc32

HEAD_BYTES = 64 << 10
TAIL_BYTES = 1024
_CHUNK_BYTES = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_OTHER_KINDS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or set format: xlsx",
    b"\xd0\xcf\x11\xe0": "a workbook in Excel's old format; save it as .xlsx or CSV",
    b"Obj\x01": "Avro; set format: avro",
    b"PAR1\x15": "Parquet; set format: parquet",
    b"\x28\xb5\x2f\xfd": "compressed with zstd, and only gzip is read",
    b"\xfd7zXZ": "compressed with xz, and only gzip is read",
    b"BZh91AY": "compressed with bzip2, and only gzip is read",
}

# What cannot be decoded becomes a byte that UTF-8 never has, so that only its own line is refused.
codecs.register_error("headrace-mark", lambda error: ("\udcff", getattr(error, "end", 0)))


class RewrittenError(Exception):
    """What was read a moment ago is no longer there: the file was truncated."""


class Text:
    def __init__(self, file: BinaryIO, encoding: str | None, *, can_change: bool) -> None:
        self.file = file
        self._can_change = can_change
        self._is_gzip = file.read(2) == b"\x1f\x8b"
        self._encoding, self._old_mac = "utf-8", False
        self.offset, self.tail = 0, b""
        self._rewind()
        raw = self._next(HEAD_BYTES)
        self._encoding = _encoding_of(raw, encoding)
        # Why the file is not text at all, if so.
        self.foreign = next((kind for magic, kind in _OTHER_KINDS.items() if raw.startswith(magic)), None)
        self._rewind()
        self.head, self.head_damage = self.read(HEAD_BYTES), self.damage
        if b"\n" not in self.head and b"\r" in self.head[:-1]:
            self._old_mac = True
            self.head = self.head.replace(b"\r", b"\n")
        self._rewind()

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

    def stored_offset(self) -> int:
        """About how far it has read, in the bytes on the disk."""
        return self.offset if self.is_plain() else self.file.tell()

    def is_larger_than(self, size: int) -> bool:
        """Whether the file has grown past this size on the disk."""
        return self._can_change and os.fstat(self.file.fileno()).st_size > size

    def is_plain(self) -> bool:
        return self._encoding == "utf-8" and not (self._is_gzip or self._old_mac)

    def _rewind(self) -> None:
        self.file.seek(0)
        self._gzip = gzip.GzipFile(fileobj=self.file, mode="rb") if self._is_gzip else None
        self._decoder = codecs.getincrementaldecoder(self._encoding)("headrace-mark")
        self._decoded = bytearray()
        self.offset, self.tail = 0, b""
        # Why the text ends before the file does, if so.
        self.damage: str | None = None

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
        while len(self._decoded) < size and (raw := self._next(min(size, _CHUNK_BYTES))):
            if self._encoding != "utf-8":
                raw = self._decoder.decode(raw).encode("utf-8", "surrogateescape")
            self._decoded += raw.replace(b"\r", b"\n") if self._old_mac else raw
        data = bytes(self._decoded[:size])
        del self._decoded[:size]
        return data

    def _next(self, size: int) -> bytes:
        if self._gzip is None:
            return self.file.read(size)
        data = bytearray()
        try:
            while not self.damage and len(data) < size and (piece := self._gzip.read1(size - len(data))):
                data += piece
        except EOFError:
            self.damage = "the gzip file is cut off here; the rest is read once the file is complete"
        except (gzip.BadGzipFile, zlib.error):
            self.damage = "the gzip file is damaged, so the rest of it cannot be read"
        return bytes(data)


def _encoding_of(raw: bytes, declared: str | None) -> str:
    if marked := next((name for mark, name in _MARKS if raw.startswith(mark)), None):
        return marked
    # Text in UTF-16 without a mark has a NUL beside each Latin letter.
    if declared in (None, "utf-16") and len(raw) >= 4:
        if raw[1] == raw[3] == 0 and raw[0]:
            return "utf-16-le"
        if raw[0] == raw[2] == 0 and raw[1]:
            return "utf-16-be"
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(
        declared or "", declared or "utf-8"
    )
