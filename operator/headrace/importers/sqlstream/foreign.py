"""Foreign streams and tables as origins, destinations and lookups."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from headrace.api.model import Json
from headrace.importers import jdbc
from headrace.importers.draft import Credential, Migration
from headrace.importers.sqlstream.catalog import Defined, ScriptObjects
from headrace.translate import GapError

# They decide when things happen and what files are called, and change no record.
_TUNING = re.compile(
    r"TRANSACTION_ROW(TIME)?_LIMIT|POLLING_?(INTERVAL|MILLIS)|TXINTERVAL|DRIVER_CLASS|DIALECT|CLASSNAME"
    r"|FILENAME_(PREFIX|SUFFIX|DATE_FORMAT)|ORIGINAL_FILENAME|FILE_ROTATION_\w+|(FETCH|BUFFER|BATCH)[_.]SIZE"
    r"|CLIENT[_.]ID|GROUP[_.]ID|LINGER\.MS|METRICS_PER_PARTITION|MAX_POLL_RECORDS|JNDI_WRITEBACK|PARSER_QUEUE_SIZE"
    r"|LENIENT|LOGIN_TIMEOUT|VALIDATION_\w+|REQUEST\.REQUIRED\.ACKS|ACKS|RETRIES|COMPRESSION\.(TYPE|CODEC)"
)
_KINDS = {"FILE": "files", "KAFKA": "kafka", "KINESIS": "kinesis", "JDBC": "database", "NET": "socket"}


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
            claim = self.migration.connection(self.volume, "volume", {"claimName": self.volume})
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
