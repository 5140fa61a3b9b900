"""What a path says by its text alone: its folder, its glob, its format, and whether it stays inside."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Format = Literal["jsonl", "json", "csv", "parquet", "avro", "xml", "xlsx", "text"]

FORMAT_OF_EXTENSION: dict[str, Format] = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "json",
    "csv": "csv",
    "tsv": "csv",
    "parquet": "parquet",
    "avro": "avro",
    "xml": "xml",
    "xlsx": "xlsx",
}
COMPRESSED = r"(?:\.(?:gz|bz2|xz|zst))"
# `a.csv`, `a.csv.gz`, and what rotation makes of them: `a.csv.1`, `a.csv-20260131.gz`.
_EXTENSION = re.compile(
    rf"\.({'|'.join(FORMAT_OF_EXTENSION)})(?:[-.][-_0-9]+)?{COMPRESSED}?\*?$", re.IGNORECASE
)
_FILE_ENDING = re.compile(rf"(?:\.(txt|log|dat)|{COMPRESSED})$", re.IGNORECASE)
# Excel keeps `~$a.xlsx` beside a workbook that someone has open.
_HIDDEN = re.compile(r"(?<![^/])(?=[._]|~\$[^/]*\.(?i:xlsx)\Z)")
_WILDCARD = re.compile(r"[*?]|\[.+\]")


@dataclass(frozen=True)
class Selection:
    """A path as the folder that it lies in, and the rest. No rest means all that is in the folder."""

    folder: str
    pattern: str | None = None


def select(path: str) -> Selection:
    parts = normalise(path).split("/")
    wild = (index for index, part in enumerate(parts) if has_wildcard(part))
    names_a_file = not path.endswith("/") and (format_of(path) or _FILE_ENDING.search(path))
    first = next(wild, len(parts) - 1 if names_a_file else len(parts))
    folder = "/".join(parts[:first]) or ("/" if parts[0] == "" and len(parts) > 1 else "")
    return Selection(folder, "/".join(parts[first:]) or None)


def has_wildcard(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def normalise(path: str) -> str:
    """Without `.`, doubled or final slashes. The top folder is the empty text."""
    plain = posixpath.normpath(path)
    return "" if plain == "." else plain


def join(folder: str, name: str) -> str:
    return posixpath.join(folder, name)


def escapes(path: str) -> bool:
    return normalise(path.lstrip("/")).split("/")[0] == ".."


# The formats in which a file names its fields, whether or not they have values.
WITH_HEADER = ("csv", "parquet", "avro", "xlsx")


def format_of(name: str) -> Format | None:
    found = _EXTENSION.search(name)
    return FORMAT_OF_EXTENSION[found[1].lower()] if found else None


def uncompressed(name: str) -> str:
    """Without the ending that a compressor adds."""
    return re.sub(f"{COMPRESSED}$", "", name)


def is_hidden(name: str) -> bool:
    """By the custom of Hadoop and Spark, names such as `.part.crc` and `_SUCCESS` hold no data."""
    return bool(_HIDDEN.match(name))


def matches(pattern: str, relative: str) -> bool:
    """Whether a glob matches a path. A wildcard never matches the start of a hidden name."""
    return relative == pattern or _matcher(pattern)(_dotted(relative))


@lru_cache(maxsize=64)
def _matcher(pattern: str) -> Callable[[str], bool]:
    from wcmatch import glob

    # In a path a backslash is a character like any other.
    return glob.compile(_dotted(pattern).replace("\\", "\\\\"), flags=glob.GLOBSTAR | glob.FORCEUNIX).match


def _dotted(path: str) -> str:
    """With a dot before each hidden name, since a glob knows only those that start with one."""
    return _HIDDEN.sub(".", path)


def relative(path: str, folder: str) -> str:
    return path.removeprefix(folder).lstrip("/")


def printable(path: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which no record or Checkpoint can."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
