"""The stages that read a foreign stream or table."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from headrace.api.model import Json
from headrace.importers.sqlstream.foreign import Foreign
from headrace.importers.sqlstream.relations import Column, Node, Relation
from headrace.sql import json_sql, literal
from headrace.translate import GapError
from headrace.translate.sqlstream.tree import ROWTIME, Type, quoted

# Kinesis Data Analytics gives each input this column unasked.
ARRIVAL = "APPROXIMATE_ARRIVAL_TIME"
_STARTS = {"LATEST": "Latest", "EARLIEST": "Earliest", "TRIM_HORIZON": "Earliest"}


def stream(foreign: Foreign, columns: Sequence[Column], *, follow: bool) -> Relation:
    if not columns:
        raise GapError("its columns are not declared")
    if provided := [each.name for each in columns if each.name.startswith("SQLSTREAM_PROV_")]:
        raise GapError(f"the provenance column {provided[0]} is not translated")
    if foreign.kind == "database":
        type_, connection, name = foreign.table()
        table = {"name": name, "replicationKey": foreign.need("QUERYCOL", "QUERY_COL")}
        origin = Node(
            foreign.name, f"{type_}.read", {"connection": connection, "tables": [table], "follow": follow}
        )
        relation = Relation(origin, tuple(replace(each, at_origin=quoted(each.name)) for each in columns))
    else:
        relation = _parsed(foreign, columns, follow=follow)
    foreign.finish()
    return relation


def table(foreign: Foreign, columns: Sequence[Column]) -> Relation:
    if foreign.kind == "database":
        _, connection, name = foreign.table()
        lookup: dict[str, Json] = {"table": {"connection": connection, "name": name}, "refresh": "1m"}
        foreign.finish()
    else:
        node = stream(foreign, columns, follow=False).node
        if node.type != "files.read":
            raise GapError("a table is translated only from a database, or from files with plain columns")
        lookup = {"file": node.config, "refresh": "5m"}
    return Relation(Node(foreign.name, "lookup"), tuple(columns), is_open=not columns, lookup=lookup)


def time_column(relation: Relation) -> Column | None:
    return next((each for each in relation.columns if each.name == ROWTIME), None)


def _parsed(foreign: Foreign, columns: Sequence[Column], *, follow: bool) -> Relation:
    format_ = foreign.need("PARSER").lower()
    if format_ not in ("csv", "json"):
        raise GapError(f"the parser {format_.upper()} is not translated")
    foreign.only("ROW_SEPARATOR", "\n", r"\N", "\r\n", r"\R\N")
    config = _place(foreign, columns, follow=follow)
    extra = [
        replace(each, at_origin=each.name) for each in columns if "envelope" in config and each.is_hidden
    ]
    columns = [each for each in columns if not each.is_hidden]
    paths = {each.name: _json_path(foreign, each.name) for each in columns} if format_ == "json" else {}
    declared = [{"name": each.name, "type": (each.type or Type("VARCHAR")).name} for each in columns]
    if paths:
        foreign.note("a column without a path is the top-level member of exactly its name, in the same case")
    is_file, type_ = foreign.kind == "files", f"{foreign.kind}.read"
    if all(name == path for name, path in paths.items()) and (is_file or paths):
        config |= {"format": "jsonl" if is_file else "json"} if paths else _csv(foreign)
        found = [replace(each, at_origin=quoted(each.name)) for each in columns]
        return Relation(Node(foreign.name, type_, config | {"columns": declared}), (*found, *extra))
    field = "text" if is_file else "message"
    origin = Node(f"{foreign.name} text", type_, config | {"format": "text"})
    parsing: dict[str, Json] = {"field": field, "format": format_}
    if paths:
        parsing["columns"] = [each | {"path": paths[each["name"]]} for each in declared]
        texts = [f"{field} ->> {json_sql.pointer(path)}" for path in paths.values()]
    else:
        foreign.only("SKIP_HEADER", "FALSE")
        foreign.only("QUOTE_CHARACTER", '"')
        parsing |= {"columns": declared, "delimiter": foreign.delimiter()}
        texts = [
            f"split_part({field}, {literal(foreign.delimiter())}, {at + 1})" for at in range(len(columns))
        ]
    found = [
        replace(column, at_origin=f"CAST({text} AS {each['type']})")
        for column, text, each in zip(columns, texts, declared, strict=True)
    ]
    return Relation(Node(foreign.name, "parse", parsing, (origin,)), (*found, *extra))


def _place(foreign: Foreign, columns: Sequence[Column], *, follow: bool) -> dict[str, Json]:
    if foreign.kind == "files":
        return _files(foreign, follow=follow)
    foreign.only("CHARACTER_ENCODING", "UTF-8", "UTF8", "US-ASCII")
    if foreign.kind == "socket":
        port = foreign.need("SERVER_PORT")
        protocol = "TCP" if foreign.flag("IS_TCP") else "UDP"
        number = int(port) if re.fullmatch("[0-9]{1,5}", port) else port
        return {"port": number, "protocol": protocol, "anonymous": True}
    start = foreign.get("STARTING_TIME", "STREAM_INITIAL_POSITION", "INITIAL_POSITION") or "LATEST"
    config: dict[str, Json] = {"startFrom": _STARTS.get(start.upper(), start), "follow": follow}
    if any(each.name == ARRIVAL and each.is_hidden for each in columns):
        config["envelope"] = {"timestamp": ARRIVAL}
    if foreign.kind == "kafka":
        foreign.only("STARTING_OFFSET", "-1")
        return foreign.topic() | config
    region = foreign.need("AWS_REGION", "KINESIS_REGION", "REGION")
    if foreign.get("AWS_PROFILE_NAME", "AWS_PROFILE_PATH"):
        foreign.note("the AWS profile is left out: Kinesis is reached with the engine's own identity")
    connection = foreign.migration.connection(foreign.server, "kinesis", {"region": region})
    return {"connection": connection, "stream": foreign.need("KINESIS_STREAM_NAME", "STREAM_NAME")} | config


def _files(foreign: Foreign, *, follow: bool) -> dict[str, Json]:
    config, pattern = foreign.folder(), foreign.get("FILENAME_PATTERN")
    if pattern and re.fullmatch(r"(?:[\w-]|\\\.|\.\*)+", pattern):
        config["path"] = posixpath.join(config["path"], re.sub(r"\\(\.)|\.(\*)", r"\1\2", pattern))
    elif pattern:
        config |= {"path": posixpath.join(config["path"], "*"), "match": f"(^|/)({pattern})$"}
    if is_static := foreign.flag("STATIC_FILES"):
        foreign.note("with STATIC_FILES, a run reads the files that are new and then ends")
    encoding = (foreign.get("CHARACTER_ENCODING") or "utf-8").lower()
    return config | {
        "encoding": None if encoding == "utf-8" else encoding,
        "follow": follow and not is_static,
    }


def _csv(foreign: Foreign) -> dict[str, Json]:
    """Columns go by their position, whatever a header calls them."""
    return {
        "format": "csv",
        "delimiter": foreign.delimiter(),
        "quote": foreign.get("QUOTE_CHARACTER"),
        "header": False,
        "skipRows": int(foreign.flag("SKIP_HEADER")),
    }


def _json_path(foreign: Foreign, column: str) -> str:
    foreign.only("ROW_PATH", "$")
    path = foreign.get(f"{column.upper()}_PATH")
    if path is None:
        return column
    if not re.fullmatch(r"\$(\.[^.\[\]*/]+|\[[0-9]+\])+", path):
        raise GapError(f"the path of {column} searches or has a wildcard")
    return "/".join(re.findall(r"[^.\[\]]+", path[1:]))
