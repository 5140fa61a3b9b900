"""Which logged changes let a foreign key change rows, of which the log says nothing before MySQL 9.6."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from headrace.api.errors import StageError
from headrace.plugin.tables import DELETE, UPDATE
from headrace.stages.connectors.mysql.binlog.charsets import Charsets
from headrace.stages.connectors.mysql.binlog.events import Rows
from headrace.stages.connectors.mysql.binlog.statements import Parsed
from headrace.stages.connectors.mysql.binlog.table_map import Logged, TableMap, parse_columns
from headrace.stages.connectors.mysql.binlog.values import decode_rows
from headrace.stages.connectors.mysql.catalog import Relation
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.session import Session

_NAME = r'(?:`(?:[^`]|``)*`|"(?:[^"]|"")*")'
_NAMES = rf"{_NAME}(?:[,.] ?{_NAME})*"
_FOREIGN_KEY = re.compile(rf" FOREIGN KEY \(({_NAMES})\) REFERENCES ({_NAMES}) \(({_NAMES})\)(.*)")
_ACTION = re.compile(r"ON (DELETE|UPDATE) (CASCADE|SET \w+)")


class ForeignKey(NamedTuple):
    columns: tuple[str, ...]
    parent: Relation
    referenced: tuple[str, ...]
    # By DELETE and UPDATE, those that change rows.
    actions: Mapping[str, str]


class Cause(NamedTuple):
    """An update of any of these columns, or with none a delete."""

    table: Relation
    columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([self.table.name, *self.columns])


def logs_cascades(session: Session) -> bool:
    return "OFF" in session.variables("innodb_native_foreign_keys").values()


def foreign_keys(session: Session, table: Relation, *, must_see: bool) -> list[ForeignKey]:
    """MariaDB's information_schema hides their actions from a user who may only read."""
    try:
        ((_, text),) = session.stream(f"SHOW CREATE TABLE {table.sql}")
    except ServerError as error:
        if error.reason not in ("TableNotFound", "PermissionDenied"):
            raise
        if error.reason == "TableNotFound" or not must_see:
            return []
        raise StageError(
            f"LogBased must see the foreign keys of {table.name}, as the log lacks what they change. Grant "
            f"the user REFERENCES or SELECT on {table.name}",
            reason="PermissionDenied",
            retryable=True,
        ) from None
    found = []
    for columns, parent, referenced, rest in _FOREIGN_KEY.findall((text or b"").decode(errors="replace")):
        relation = Relation(*(table.schema, *_names(parent))[-2:])
        own, theirs = _names(columns.lower()), _names(referenced.lower())
        found.append(ForeignKey(own, relation, theirs, dict(_ACTION.findall(rest))))
    return found


def _names(text: str) -> tuple[str, ...]:
    return tuple(each[1:-1].replace(each[0] * 2, each[0]) for each in re.findall(_NAME, text))


def causes_for(table: Relation, keys_of: Callable[[Relation], Sequence[ForeignKey]]) -> set[Cause]:
    """All that can change its rows, also by way of other tables."""
    found: set[Cause] = set()
    pending = [cause for key in keys_of(table) for cause, _ in _actions(key)]
    while pending:
        if (effect := pending.pop()) in found:
            continue
        found.add(effect)
        for key in keys_of(effect.table):
            is_changed = not set(key.columns).isdisjoint(effect.columns)
            for cause, deletes in _actions(key):
                if not effect.columns if deletes else is_changed:
                    pending.append(cause)
    return found


def _actions(key: ForeignKey) -> Iterator[tuple[Cause, bool]]:
    """What sets each off, and whether it deletes rows. Otherwise it updates the key's columns."""
    if "DELETE" in key.actions:
        yield Cause(key.parent), key.actions["DELETE"] == "CASCADE"
    if "UPDATE" in key.actions:
        yield Cause(key.parent, key.referenced), False


class CascadeWatch:
    """Names the followed tables whose rows an event may have changed."""

    def __init__(
        self, charsets: Charsets, causes: Mapping[str, frozenset[Cause]], *, is_logged: bool
    ) -> None:
        """A server that logs cascades still does not for a session that logs statements."""
        self._charsets = charsets
        self._is_logged = is_logged
        # In lower case, since whether case tells tables apart depends on the server.
        self._by_parent: dict[str, list[tuple[Cause, str]]] = {}
        for name, some in causes.items():
            for cause in some:
                self._by_parent.setdefault(cause.table.name.lower(), []).append((cause, name))
        self._columns: dict[TableMap, list[Logged]] = {}

    def after_rows(self, event: Rows) -> list[str]:
        if self._is_logged or not (watched := self._by_parent.get(event.table.name.lower())):
            return []
        if event.op == DELETE:
            return [name for cause, name in watched if not cause.columns]
        columns = {column for cause, _ in watched for column in cause.columns}
        changed = self._changed(event, columns) if event.op == UPDATE and columns else set()
        return [name for cause, name in watched if not changed.isdisjoint(cause.columns)]

    def after_statement(self, statement: Parsed) -> list[str]:
        watched = (each for some in self._by_parent.values() for each in some)
        return [name for cause, name in watched if "Reload" in statement.effects(cause.table, cause.columns)]

    def _changed(self, event: Rows, columns: set[str]) -> set[str]:
        """All of them, if that cannot be told."""
        if event.table not in self._columns:
            try:
                self._columns[event.table] = parse_columns(event.table, self._charsets, ())
            except StageError:
                self._columns[event.table] = []
        logged = self._columns[event.table]
        places = {each.column.name.lower(): place for place, each in enumerate(logged)}
        if not (event.is_whole and columns <= places.keys()):
            return columns
        images = decode_rows(event.data, [each.decode for each in logged])
        pairs = zip(images, images, strict=True)
        return {name for old, new in pairs for name in columns if old[places[name]] != new[places[name]]}
