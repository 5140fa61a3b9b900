"""The evidence that a file was read under another name: it is the same file, or a rotator's copy.

Equal content is no evidence, as each day's export may begin like the one before.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable
from functools import cache

from headrace.stages.storage.paths import uncompressed

# `app.log.1`, `app.log-20260131` and `app-2026-01-31.log`, but not `app2.log`.
_STAMP = r"[-._]\d[-._:T\d]*"
_COUNTED = re.compile(r"(.*\D)\.(\d{1,3})(\.[a-z]+)?")
# From statx(2).
_AT_EMPTY_PATH, _STATX_BTIME, _STATX_BYTES, _BTIME_AT = 0x1000, 0x800, 256, 80


def identity(descriptor: int) -> int:
    """What a rename keeps, and no other file has. Never 0.

    A new file often gets the inode of one that was just removed, so the time of birth goes with it.
    Where the disk keeps none, the time of the last write stands in.
    """
    status = os.fstat(descriptor)
    born = getattr(status, "st_birthtime", None) or _birth(descriptor) or status.st_mtime_ns
    return 1 + zlib.crc32(repr((status.st_ino, born)).encode()) % 9_999_999


def _birth(descriptor: int) -> tuple[int, int] | None:
    import ctypes

    answer, statx = ctypes.create_string_buffer(_STATX_BYTES), _statx()
    if statx is None or statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer):
        return None
    (given,), born = struct.unpack_from("I", answer), struct.unpack_from("qI", answer, _BTIME_AT)
    return born if given & _STATX_BTIME and any(born) else None


@cache
def _statx() -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None)


def is_rotated_name(old: str, new: str) -> bool:
    """Whether rotation makes `new` of `old`: it compresses, adds a number or a date, or counts up."""
    before, after = uncompressed(old), uncompressed(new)
    if before == after:
        return old != new
    stem, extension = os.path.splitext(before)  # noqa: PTH122
    if not after.startswith(stem.rstrip("0123456789")):
        return False
    rest = after.removeprefix(stem)
    if re.fullmatch(f"{re.escape(extension)}{_STAMP}|{_STAMP}{re.escape(extension)}", rest):
        return True
    one, other = _COUNTED.fullmatch(before), _COUNTED.fullmatch(after)
    return bool(one and other and one.group(1, 3) == other.group(1, 3) and int(one[2]) < int(other[2]))


def marks_as_old(path: str) -> set[str]:
    """If `is_rotated_name(old, new)`, one of these is among the `marks_as_new` of the other."""
    counted = _COUNTED.fullmatch(name := uncompressed(path))
    return {name, *([f"{counted[1]}.*{counted[3] or ''}"] if counted else ())}


def marks_as_new(path: str) -> set[str]:
    name, marks = uncompressed(path), marks_as_old(path)
    for ending in ("", os.path.splitext(name)[1]):  # noqa: PTH122
        rest = name.removesuffix(ending)
        marks |= {rest[: found.start()] + ending for found in re.finditer(rf"(?={_STAMP}\Z)", rest)}
    return marks


def is_rotated_copy(old: str, new: str, *, has_successor: bool) -> bool:
    """A rotator copies a file only to compress it, or to go on writing under its name."""
    is_compressed = uncompressed(new) != new and uncompressed(old) == old
    return is_rotated_name(old, new) and (has_successor or is_compressed or uncompressed(old) == new)
