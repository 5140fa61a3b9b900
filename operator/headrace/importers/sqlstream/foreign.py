"""Foreign streams and tables as origins, destinations and lookups.

Their options are free-form, and one that is not understood may change the records. So each translation takes
the options that it knows, and `finish` makes a gap if any is left that is not known to be mere tuning.
"""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from headrace.api.model import Json
from headrace.importers import jdbc
from headrace.importers.draft import Credential, Migration
from headrace.importers.sqlstream.relations import INPUTS, Column, Node, Relation
from headrace.importers.sqlstream.scope import rowtime
from headrace.importers.sqlstream.script import Defined, ScriptObjects
from headrace.sql import json_sql, literal
from headrace.translate import GapError
from headrace.translate.sqlstream.tree import ROWTIME, Type, quoted

# They decide when things happen and what files are called, and change no record.
_TUNING = re.compile(
    r"TRANSACTION_ROW(TIME)?_LIMIT|POLLING_?(INTERVAL|MILLIS)|TXINTERVAL|DRIVER_CLASS|DIALECT|CLASSNAME"
    r"|FILENAME_(PREFIX|SUFFIX|DATE_FORMAT)|ORIGINAL_FILENAME|FILE_ROTATION_\w+|(FETCH|BUFFER|BATCH)[_.]SIZE"
    r"|CLIENT[_.]ID|GROUP[_.]ID|LINGER\.MS|METRICS_PER_PARTITION|MAX_POLL_RECORDS|JNDI_WRITEBACK|PARSER_QUEUE_SIZE"
    r"|LENIENT|LOGIN_TIMEOUT|VALIDATION_\w+|REQUEST\.REQUIRED\.ACKS|ACKS|RETRIES|COMPRESSION\.(TYPE|CODEC)"
)
_KINDS = {"FILE": "files", "KAFKA": "kafka", "KINESIS": "kinesis", "JDBC": "database", "NET": "socket"}
# Kinesis Data Analytics gives each input this column unasked.
ARRIVAL = "APPROXIMATE_ARRIVAL_TIME"
_STARTS = {"LATEST": "Latest", "EARLIEST": "Earliest", "TRIM_HORIZON": "Earliest"}


@dataclass
class Foreign:
    """An object's options, on top of its server's. What is not taken from them is refused."""

    name: str
    server: str
    # A value of _KINDS.
    kind: str
    options: dict[str, str]
    migration: Migration
    note: Callable[[str], None]
    volume: str | None
    _taken: set[str] = field(default_factory=set)

    def get(self, *names: str) -> str | None:
        self._taken.update(names)
        return next(filter(None, map(self.options.get, names)), None)

    def need(self, *names: str) -> str:
        return self.get(*names) or _refuse(f"the option {names[0]} is missing")

    def flag(self, name: str, *, default: bool = False) -> bool:
        word = (self.get(name) or str(default)).lower()
        return word == "true" if word in ("true", "false") else _refuse(f"{name} must be true or false")

    def only(self, name: str, *values: str) -> None:
        if (self.get(name) or values[0]).upper() not in values:
            _refuse(f"{name} is translated only as {values[0].strip() or 'a line break'}")

    def finish(self) -> None:
        rest = [name for name, value in self.options.items() if name not in self._taken and value]
        if unknown := [name for name in rest if not _TUNING.fullmatch(name)]:
            _refuse(f"there is no counterpart for {', '.join(unknown)}")
        if rest:
            self.note(f"left out, since the records do not depend on it: {', '.join(rest)}")

    def folder(self) -> dict[str, Json]:
        path = self.need("DIRECTORY")
        if re.search(r"[*?\[]", path):
            _refuse("DIRECTORY has a character that a path takes for a wildcard")
        if found := self.get("BUCKET"):
            return {"connection": self.migration.connection(found, "s3", {"bucket": found}), "path": path}
        if self.volume:
            claim = self.migration.volume(self.volume)
            return {"connection": claim, "path": path.lstrip("/") or "."}
        return {"path": path}

    def topic(self) -> dict[str, Json]:
        listed = self.need("BOOTSTRAP.SERVERS", "SEED_BROKERS", "METADATA.BROKER.LIST")
        port = self.get("PORT") or "9092"
        brokers = [each if ":" in each else f"{each}:{port}" for each in re.findall(r"[^\s,]+", listed)]
        connection = self.migration.connection(self.server, "kafka", {"brokers": brokers})
        return {"connection": connection, "topic": self.need("TOPIC")}

    def table(self) -> tuple[str, str, str]:
        """The type of database, its Connection, and the table's name."""
        found, user = jdbc.database(self.need("URL", "URI")), self.get("USER_NAME", "USERNAME")
        password = Credential(self.get("PASSWORD") or found.password)
        config = found.config | ({"user": user} if user else {})
        if found.ignored:
            self.note(f"the URL's {', '.join(found.ignored)} is left out")
        connection = self.migration.connection(self.server, found.type, config, {"password": password})
        parts = (self.get("SCHEMA_NAME") or found.schema, self.get("TABLE_NAME", "OBJECT") or self.name)
        return found.type, connection, ".".join(filter(None, parts))

    def delimiter(self) -> str:
        text = self.get("SEPARATOR") or ","
        return "\t" if text == r"\t" else text


def settings(defined: Defined, catalog: ScriptObjects) -> tuple[str, dict[str, str]]:
    """The kind of system, and all the options. A server that is not defined may be one of s-Server's own."""
    server = catalog.servers.get(defined.server)
    if problem := defined.problem or (server and server.problem):
        _refuse(problem)
    options = (server.options if server else {}) | defined.options
    clues = server.server if server else defined.server
    if "FILESET" in options.get("CLASSNAME", "").upper():
        clues = "FILE"
    kind = next((kind for word, kind in _KINDS.items() if re.search(rf"(\b|_){word}", clues.upper())), None)
    if kind is None:
        _refuse(
            f"there is no stage for the server {defined.server}"
            + " (the script does not define it)" * (not server)
        )
    return kind, options


def _refuse(reason: str) -> NoReturn:
    raise GapError(reason)


def read_stream(foreign: Foreign, columns: Sequence[Column], *, follow: bool) -> Relation:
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


def read_table(foreign: Foreign, columns: Sequence[Column]) -> Relation:
    if foreign.kind == "database":
        _, connection, name = foreign.table()
        lookup: dict[str, Json] = {"table": {"connection": connection, "name": name}, "refresh": "1m"}
        foreign.finish()
    else:
        node = read_stream(foreign, columns, follow=False).node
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


def write(foreign: Foreign, feeds: list[Relation], *, has_rowtime: bool) -> Node:
    """`has_rowtime`: it declares a column of that name."""
    if foreign.kind == "database":
        type_, connection, name = foreign.table()
        config: dict[str, Json] = {"connection": connection, "table": name, "mode": "Append"}
    else:
        type_, config = foreign.kind, _formatted(foreign)
        has_rowtime |= foreign.flag("FORMATTER_INCLUDE_ROWTIME", default=True)
    foreign.finish()
    inputs = tuple(_with_rowtime(each) if has_rowtime else each.node for each in feeds)
    return Node(foreign.name, f"{type_}.write", config, inputs)


def _formatted(foreign: Foreign) -> dict[str, Json]:
    format_ = foreign.need("FORMATTER").upper()
    foreign.only("CHARACTER_ENCODING", "UTF-8", "UTF8")
    foreign.only("ROW_SEPARATOR", "\n", r"\N")
    if (foreign.kind, format_) == ("kafka", "JSON"):
        return foreign.topic()
    if (foreign.kind, format_) == ("files", "JSON"):
        return foreign.folder()
    if (foreign.kind, format_) != ("files", "CSV"):
        raise GapError(f"writing {format_} to {foreign.kind} is not translated")
    foreign.only("QUOTE_CHARACTER", '"')
    layout = {"format": "csv", "delimiter": foreign.delimiter(), "header": foreign.flag("WRITE_HEADER")}
    return foreign.folder() | layout


def _with_rowtime(feed: Relation) -> Node:
    query = f"SELECT {rowtime(feed.shift)} AS {ROWTIME}, * FROM {INPUTS[0]}"
    return Node(f"{feed.node.title} timed", "sql", {"query": query}, (feed.node,), uses_time=True)
