"""A file's bytes, unpacked as a stream if its content is gzip, bzip2, xz or zstd.

All that precedes a damaged place is read. XML and Excel are unpacked whole onto the scratch disk before their
first record, so how much they may grow is bounded.
"""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from headrace.stages.formats.decoder import UnreadableError

_CHUNK_BYTES = 1 << 20
_CUT_OFF = "the compressed file is cut off here; the rest is read once the file is complete"
_DAMAGED = "the compressed file is damaged, so the rest of it cannot be read"

# Real files pack by 5 to 50 times, and deflate can reach 1,000.
FREE_BYTES, _MOST_GROWTH = 64 << 20, 200
_MOST_HELD_BYTES = 256 << 20


class Unpacked:
    """Reads from the start of the file. It ends where the file is damaged, and `damage` then says so."""

    def __init__(self, file: BinaryIO) -> None:
        self._stored = _Stored(file)
        self._stream = self._open()
        self._offset = 0
        self.is_compressed = self._stream is not self._stored
        self.damage: str | None = None

    def read(self, size: int) -> bytes:
        """Shorter than `size` only at the end."""
        if not self.is_compressed:
            return self._stored.file.read(size)
        data = bytearray()
        try:
            while not self.damage and len(data) < size and (piece := self._stream.read1(size - len(data))):
                data += piece
        except Exception as error:
            # Each library has its own exceptions for damage, and OSError is among them.
            if self._stored.has_failed or isinstance(error, MemoryError):
                raise
            self.damage = _CUT_OFF if isinstance(error, EOFError) else _DAMAGED
            data += self._before_damage(self._offset + len(data), size - len(data))
        self._offset += len(data)
        return bytes(data)

    def _open(self) -> Any:
        from xopen import xopen

        self._stored.seek(0)
        magic = self._stored.read(6) or b""
        self._stored.seek(0)
        if magic.startswith((b"BZh", b"\xfd7zXZ\0")):
            return _Streams(self._stored, bz2.BZ2Decompressor if magic[:1] == b"B" else lzma.LZMADecompressor)
        return xopen(self._stored, "rb", threads=0)  # type: ignore[call-overload]

    def _before_damage(self, start: int, most: int) -> bytes:
        """A read that fails drops what it had unpacked, so that is asked for again, and no more."""
        end, data = self._stream.tell(), bytearray()
        try:
            stream = self._open()
            # The fast gzip reader holds back the last byte before a damaged checksum.
            if isinstance(stream, gzip.GzipFile):
                stream = gzip.GzipFile(fileobj=self._stored, mode="rb")
            while start and (skipped := stream.read1(min(start, _CHUNK_BYTES))):
                start, end = start - len(skipped), end - len(skipped)
            while len(data) < most and (piece := stream.read1(max(1, min(end, most) - len(data)))):
                data += piece
        except Exception:
            if self._stored.has_failed:
                raise
        return bytes(data)


class _Streams:
    """Python's own readers of bzip2 and xz stop without a word at padding, or at a damaged later stream."""

    def __init__(self, stored: "_Stored", begin: Callable[[], Any]) -> None:
        self._stored = stored
        self._begin = begin
        self._stream = begin()
        self._offset = 0

    def tell(self) -> int:
        return self._offset

    def read1(self, size: int) -> bytes:
        data = b""
        while not data:
            if self._stream.eof:
                if not (packed := self._after_padding(self._stream.unused_data)):
                    break
                self._stream = self._begin()
            elif not self._stream.needs_input:
                packed = b""
            elif not (packed := self._stored.read(io.DEFAULT_BUFFER_SIZE) or b""):
                raise EOFError
            data = self._stream.decompress(packed, size)
        self._offset += len(data)
        return data

    def _after_padding(self, packed: bytes) -> bytes:
        while not (packed := packed.lstrip(b"\0")) and (more := self._stored.read(io.DEFAULT_BUFFER_SIZE)):
            packed = more
        return packed


class _Stored(io.RawIOBase):
    """The file without its name, by which xopen would go: a download is often unpacked and not renamed."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.has_failed = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self.file.seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        self.has_failed = True
        data = self.file.read(len(buffer))
        buffer[: len(data)], self.has_failed = data, False
        return len(data)


def unpacked(handle: BinaryIO) -> Unpacked:
    """Measured first, since unpacking is a hundred times faster than parsing."""
    size = _size_of(handle)
    measured, total = Unpacked(handle), 0
    while measured.is_compressed and (data := measured.read(_CHUNK_BYTES)):
        _check_growth(total := total + len(data), size)
    if measured.damage:
        raise UnreadableError("compressed, and cut off or damaged")
    return Unpacked(handle)


def check_workbook(handle: BinaryIO) -> None:
    """The sizes that a zip states can be trusted, since no more than that is ever read of a member."""
    size = _size_of(handle)
    with zipfile.ZipFile(handle) as archive:
        members = archive.infolist()
    _check_growth(sum(each.file_size for each in members), size)
    held = (each for each in members if each.filename.endswith(("sharedStrings.xml", "styles.xml")))
    if sum(each.file_size for each in held) > _MOST_HELD_BYTES:
        raise UnreadableError(f"a workbook with over {_MOST_HELD_BYTES >> 20} MiB of texts; save it as CSV")


def bounded(lines: Iterable[bytes], size: int) -> Iterator[bytes]:
    """A workbook can name one long text in each of a million cells."""
    total = 0
    for line in lines:
        _check_growth(total := total + len(line), size)
        yield line


def _check_growth(total: int, size: int) -> None:
    if total > FREE_BYTES + _MOST_GROWTH * size:
        raise UnreadableError(
            f"over {_MOST_GROWTH} times as large once unpacked; unpack it, or save it as CSV"
        )


def _size_of(handle: BinaryIO) -> int:
    size = handle.seek(0, io.SEEK_END)
    handle.seek(0)
    return size
