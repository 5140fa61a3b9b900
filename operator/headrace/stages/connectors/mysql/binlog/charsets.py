"""Recodes text from a column's character set into UTF-8, exactly as the server would for a query."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from headrace.stages.connectors.mysql.quoting import quote
from headrace.stages.connectors.mysql.session import Session

_WIDE = {"ucs2": "utf-16-be", "utf16": "utf-16-be", "utf16le": "utf-16-le", "utf32": "utf-32-be"}


@dataclass(frozen=True)
class Charset:
    name: str
    # The most bytes of a character.
    width: int
    # None if there is nothing to do.
    recode: Callable[[bytes], bytes] | None


class Charsets:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[int, Charset] = {}

    @property
    def is_mariadb(self) -> bool:
        return self._session.is_mariadb

    def of(self, collation: int) -> Charset:
        if collation not in self._known:
            name, width = self._session.run(
                f"SELECT CHARACTER_SET_NAME, MAXLEN FROM information_schema.{self._collations} "
                f"JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME) WHERE ID = {collation}"
            )[0]
            self._known[collation] = Charset(name, width, self._recoder(name, width))
        return self._known[collation]

    @cached_property
    def _collations(self) -> str:
        """From 10.10 on, MariaDB has collations whose number only the longer table gives."""
        longer = "COLLATION_CHARACTER_SET_APPLICABILITY"
        fields = self._session.fields(f"SELECT * FROM information_schema.{longer} LIMIT 0")
        return longer if any(field.name == "ID" for field in fields) else "COLLATIONS"

    def _recoder(self, name: str, width: int) -> Callable[[bytes], bytes] | None:
        if name == "binary" or name.startswith("utf8"):
            return None
        if name in _WIDE:
            return lambda data: data.decode(_WIDE[name], "replace").encode()
        if width == 1:
            alphabet = self._by_server(name, bytes(range(256))).decode()
            return lambda data: codecs.charmap_decode(data, "strict", alphabet)[0].encode()
        # Python's tables for the East Asian sets differ from the server's.
        return lambda data: data if data.isalnum() else self._by_server(name, data)

    def _by_server(self, name: str, data: bytes) -> bytes:
        text = f"CONVERT(X'{data.hex()}' USING {quote(name)})"
        return bytes(self._session.value(f"SELECT CAST(CONVERT({text} USING utf8mb4) AS BINARY)"))
