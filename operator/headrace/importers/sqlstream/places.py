"""`--source`, `--table` and `--sink`: what a script uses and does not define, as foreign objects."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from headrace.importers.draft import SourceError
from headrace.importers.sqlstream.script import ScriptObjects, StatementParser
from headrace.translate import GapError
from headrace.translate.sqlstream.tokens import statements
from headrace.translate.sqlstream.tree import ROWTIME, Type

_DESCRIPTION = re.compile(r"""((?:"[^"]*"|[^="])+)=(?:(\w+)://([^/]*)/?)?([^?]*)(?:\?(.*))?""", re.DOTALL)


@dataclass(frozen=True)
class Place:
    name: str
    columns: tuple[tuple[str, Type | None], ...]
    kind: str
    options: dict[str, str]


def place(flag: str, text: str) -> Place:
    """From `NAME(COLUMNS)=WHERE?OPTION=VALUE`. Raises SourceError."""
    found = _DESCRIPTION.fullmatch(text)
    head = next(statements(found[1]), None) if found else None
    if not (found and head and found[4]):
        raise SourceError(f"{flag} takes NAME=WHERE, or NAME(COLUMN TYPE, ...)=WHERE")
    parser = StatementParser(head, ScriptObjects(), "")
    try:
        name = parser.path()[-1]
        columns = parser.listed(parser.column) if parser.sees("(") else ()
        parser.finish()
    except GapError as error:
        raise SourceError(f"{flag}: {str(error).partition(': ')[2]}") from None
    # They are the names in the data, so they keep their case.
    spelt = {each.upper(): each for each in re.findall(r"[(,]\s*(\w+)", found[1])} | {ROWTIME: ROWTIME}
    columns = tuple((spelt.get(name, name), type_) for name, type_ in columns)
    kind, options = _where(found[2], found[3], found[4], is_read=flag != "--sink")
    format_ = "CSV" if re.search(r"\.csv(\.gz)?$", found[4], re.IGNORECASE) else "JSON"
    options |= (
        {"FORMATTER": format_, "FORMATTER_INCLUDE_ROWTIME": "false"}
        if flag == "--sink"
        else {"PARSER": format_}
    )
    given = parse_qsl(found[5] or "", separator="&")
    return Place(name, columns, kind, options | {option.upper(): value for option, value in given})


def _where(scheme: str | None, host: str, path: str, *, is_read: bool) -> tuple[str, dict[str, str]]:
    if scheme == "kinesis":
        return scheme, {"AWS_REGION": host, "STREAM_NAME": path}
    if scheme == "kafka":
        return scheme, {"BOOTSTRAP.SERVERS": host, "TOPIC": path}
    if scheme not in (None, "s3"):
        raise SourceError(
            "a place is kinesis://REGION/STREAM, kafka://BROKER/TOPIC, s3://BUCKET/PATH or a path"
        )
    options = {"DIRECTORY": path, "BUCKET": host or ""}
    folder, name = posixpath.split(path)
    if is_read and "*" in name:
        pattern = ".*".join(re.escape(each).replace(r"\-", "-") for each in name.split("*"))
        options |= {"DIRECTORY": folder or ".", "FILENAME_PATTERN": pattern}
    return "files", options
