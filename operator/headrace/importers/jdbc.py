"""JDBC URLs as Connections."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

from headrace.api.model import Json
from headrace.translate import GapError

_TYPES = {"postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql"}
_ADDRESS = re.compile(
    r"//(?:(?P<user>[^:@/]*)(?::(?P<password>[^/]*))?@)?(?P<host>\[[0-9a-fA-F:]+\]|[\w.-]+)"
    r"(?::(?P<port>[0-9]{1,5}))?(?:/(?P<database>[^/?;]*))?(?:\?(?P<query>.*))?"
)


@dataclass(frozen=True)
class Database:
    # A type of Connection, and as much of its config as the URL tells.
    type: str
    config: dict[str, Json]
    password: str | None = field(repr=False)
    # The schema of tables whose names do not say.
    schema: str | None
    # Names of the driver's properties that have no counterpart.
    ignored: list[str]


def database(url: str, properties: Mapping[str, str] | None = None) -> Database:
    """Raises GapError. Its message quotes nothing of the URL but the driver."""
    found = re.fullmatch(r"jdbc:(\w+):(.*)", url.strip())
    if not found:
        raise GapError("its connection string is no JDBC URL")
    if found[1].lower() == "snowflake":
        raise GapError("JDBC to Snowflake is not translated; use the snowflake stages")
    if (type_ := _TYPES.get(found[1].lower())) is None:
        raise GapError(f"there is no stage for {found[1]} databases")
    if not (address := _ADDRESS.fullmatch(found[2])):
        raise GapError("its JDBC URL does not name exactly one host")
    given = {**dict(parse_qsl(address["query"] or "")), **(properties or {})}
    rest = {name.lower(): value for name, value in given.items()}
    config = {
        "host": address["host"].strip("[]"),
        "port": int(address["port"]) if address["port"] else None,
        "database": unquote(address["database"] or "") or None,
        "user": rest.pop("user", address["user"]),
        **_encryption(type_, rest),
    }
    password, schema = rest.pop("password", address["password"]), rest.pop("currentschema", None)
    return Database(type_, config, password, schema, [name for name in given if name.lower() in rest])


def _encryption(type_: str, rest: dict[str, str]) -> dict[str, Json]:
    mode = rest.pop("sslmode", "").lower()
    switches = [rest.pop(name, "").lower() == "true" for name in ("ssl", "usessl", "requiressl")]
    if type_ == "postgres":
        return {"sslMode": {"allow": "prefer"}.get(mode, mode) or ("verify-full" if any(switches) else None)}
    return {"tls": any(switches) or mode.startswith(("require", "verify"))}
