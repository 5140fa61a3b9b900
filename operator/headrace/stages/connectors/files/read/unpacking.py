"""Bounds for the formats that are unpacked whole, onto the scratch disk, before their first record."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from headrace.stages.connectors.files.read.compression import Unpacked
from headrace.stages.formats.problems import UnreadableError

# Real files pack by 5 to 50 times, and deflate can reach 1,000.
FREE_BYTES, _MOST_GROWTH = 64 << 20, 200
_MOST_HELD_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 20


def unpacked(handle: BinaryIO) -> Unpacked:
    """Measured first, since unpacking is a hundred times faster than parsing."""
    size = _size_of(handle)
    trial, total = Unpacked(handle), 0
    while trial.is_compressed and (data := trial.read(_CHUNK_BYTES)):
        _check_growth(total := total + len(data), size)
    if trial.damage:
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
