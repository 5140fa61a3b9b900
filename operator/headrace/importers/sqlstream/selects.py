"""One SELECT as a `sql` stage, with the stages that must come before and after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from headrace.importers.sqlstream.joins import Joins
from headrace.importers.sqlstream.relations import INPUTS, Column, Node, Relation
from headrace.importers.sqlstream.scope import Scope, rowtime
from headrace.sql.times import TIME
from headrace.translate import GapError
from headrace.translate.sqlstream import functions
from headrace.translate.sqlstream.expressions import Renderer, bare, bucket, is_rowtime
from headrace.translate.sqlstream.tree import (
    ROWTIME,
    Cast,
    Expr,
    Form,
    Item,
    Name,
    Select,
    Type,
    duration,
    interval_sql,
    quoted,
)

_BOUNDS = ("window_start", "window_end")


class Retime(Protocol):
    def __call__(self, node: Node, time: str | None, lateness: int) -> Node:
        """The same records, from an origin that takes their time from this SQL."""


@dataclass(frozen=True)
class Into:
    """The columns that a SELECT's items stand for, in their order, and all the columns of the result."""

    listed: Sequence[Column]
    columns: Sequence[Column]


class Selection:
    def __init__(self, select: Select, scope: Scope, note: Callable[[str], None], retime: Retime) -> None:
        self._select, self._scope, self._note, self._retime = select, scope, note, retime
        self._plain = Renderer(self._column, note, dict(select.windows))
        self._joins = Joins(scope, self._plain)
        self._renderer = self._grouping() if select.groups else self._plain

    def relation(self, title: str, into: Into | None) -> Relation:
        items = [each for item in self._select.items for each in self._expanded(item)]
        is_open = into is None and any(_is_star(each.value) for each in items)
        pairs, time = self._paired(items, into) if into else _named(items)
        outputs = [self._output(column, value) for column, value in pairs]
        _require_distinct([column.name for column, _ in outputs])
        query = self._query(["*"] * is_open + [text for _, text in outputs])
        source, shift = self._timed(self._joins.build(title), time, query)
        uses_time = TIME in query or bool(self._select.groups)
        node = Node(title, "sql", {"query": query}, (source,), uses_time=uses_time)
        if self._select.is_distinct:
            node = self._distinct(node, [value for _, value in pairs])
        return Relation(node, tuple(column for column, _ in outputs), is_open, shift)

    def _expanded(self, item: Item) -> list[Item]:
        if isinstance(item.value, Name) and _is_star(item.value):
            return list(map(Item, self._scope.expand(item.value)))
        return [item]

    def _column(self, name: Name) -> str:
        if _is_star(name):
            raise GapError("* is no value")
        side, column = self._scope.resolve(name)
        if column.name == ROWTIME and not (side.is_joined and len(name.parts) > 1):
            return rowtime(self._scope.shift)
        if self._select.groups and column.name.lower() in _BOUNDS and not side.is_joined:
            raise GapError(f"the column {column.name} would be hidden by the window's own; rename it first")
        return quoted(self._scope.field(side, column.name))

    def _grouping(self) -> Renderer:
        sizes = [found[0] for each in self._select.groups if (found := bucket(each))]
        if not sizes or any(each % min(sizes) for each in sizes):
            raise GapError("GROUP BY is translated with one size of FLOOR or STEP of ROWTIME, up to days")
        others = [each for each in self._select.groups if (bucket(each) or [None])[0] != min(sizes)]
        if rowtime(self._scope.shift) != rowtime(0) and (self._scope.shift or 0) > 0:
            self._note("a result that ends on a boundary counts in the window before it, and not after it")
        if any((bucket(each) or [0, None])[1] == "window_end" for each in self._select.groups):
            self._note("with CEIL, a row exactly on a boundary counts in the window that starts there")
        return replace(self._plain, size=min(sizes), keys=tuple(map(self._plain.sql, others)))

    def _paired(self, items: list[Item], into: Into) -> tuple[list[tuple[Column, Expr]], Expr | None]:
        """Each column with its value, and the new ROWTIME."""
        listed = list(into.listed)
        time = next((each.value for each in items if each.alias == ROWTIME), None)
        if any(_is_star(each.value) for each in items):
            items = self._by_name(items, listed)
        if len(items) > len(listed):
            items = [each for each in items if each.name != ROWTIME]
        if len(items) != len(listed):
            raise GapError(f"it selects {len(items)} values for {len(listed)} columns")
        values = {column.name.upper(): item.value for column, item in zip(listed, items, strict=True)}
        time = values.pop(ROWTIME, time)
        if unknown := values.keys() - {each.name.upper() for each in into.columns}:
            raise GapError(f"its target has no column {min(unknown)}")
        return [(each, values.get(each.name.upper(), Form("NULL"))) for each in into.columns], time

    def _by_name(self, items: list[Item], listed: list[Column]) -> list[Item]:
        self._note("* stands for columns that are not known, and is taken to have the names of the target's")
        items = [each for each in items if each.alias != ROWTIME or len(listed) < len(items)]
        at = next(at for at, each in enumerate(items) if _is_star(each.value))
        middle = listed[at : len(listed) - (len(items) - at - 1)]
        return [*items[:at], *(Item(Name((each.name,))) for each in middle), *items[at + 1 :]]

    def _output(self, column: Column, value: Expr) -> tuple[Column, str]:
        text, own, at_origin = self._renderer.sql(value), self._type(value), self._at_origin(value)
        if column.type and not (own and own.fits(column.type)):
            if own and own.name == column.type.name:
                text = f"left({text}, {column.type.length})"
            else:
                text = functions.cast(text, column.type)
            at_origin = at_origin and functions.cast(at_origin, column.type)
        name = quoted(column.name)
        return Column(
            column.name, column.type or own, at_origin
        ), text if text == name else f"{text} AS {name}"

    def _type(self, value: Expr) -> Type | None:
        if is_rowtime(value) or (self._renderer.size and bucket(value)):
            return Type("TIMESTAMP")
        value = bare(value)
        if isinstance(value, Name):
            return self._scope.resolve(value)[1].type
        return value.type if isinstance(value, Cast) else None

    def _at_origin(self, value: Expr) -> str | None:
        def column(name: Name) -> str:
            side, found = self._scope.resolve(name)
            if side.is_joined or not found.at_origin:
                raise GapError("it is not known at the origin")
            return found.at_origin if found.at_origin == quoted(found.name) else f"({found.at_origin})"

        try:
            text = Renderer(column, lambda _: None).sql(value)
        except GapError:
            return None
        return None if self._select.groups or TIME in text else text

    def _query(self, items: list[str]) -> str:
        select, size = self._select, self._renderer.size
        tests = [*self._joins.filters, *filter(None, [select.where])]
        tests = [Form("({})", (each,)) for each in tests] if len(tests) > 1 else tests
        windows = [f"{quoted(name)} AS {self._plain.window(each)}" for name, each in select.windows]
        windows = [
            each for each in windows if any(f"OVER {each.partition(' AS (')[0]}" in it for it in items)
        ]
        clauses = {
            "SELECT": ", ".join(items) if sum(map(len, items)) < 70 else ",\n  ".join(items),
            "FROM": f"tumble({INPUTS[0]}, {interval_sql(size)})" if size else INPUTS[0],
            "WHERE": " AND ".join(map(self._plain.sql, tests)),
            "GROUP BY": ", ".join([*_BOUNDS, *self._renderer.keys]) if size else "",
            "HAVING": self._renderer.sql(select.having) if select.having else "",
            "WINDOW": ",\n  ".join(windows),
        }
        return "\n".join(f"{word} {text}" for word, text in clauses.items() if text)

    def _timed(self, source: Node, time: Expr | None, query: str) -> tuple[Node, int | None]:
        """The stage to read, and the result's ROWTIME less its `_hr_time`."""
        size, sort = self._renderer.size, self._select.sort
        if sort and not (time and (is_rowtime(sort[0]) or self._plain.sql(sort[0]) == self._plain.sql(time))):
            raise GapError("the key of ORDER BY ... WITHIN must be selected AS ROWTIME")
        if size:
            # A window's result has the last microsecond of the window as its time.
            bound = self._renderer.sql(time) if time else "window_end"
            if bound not in _BOUNDS:
                raise GapError("after GROUP BY, only the window's start or end can be the ROWTIME")
            return source, 1 if bound == "window_end" else 1 - size
        if time is None or is_rowtime(time):
            return source, self._scope.shift
        if TIME in query:
            raise GapError("it uses the old ROWTIME and sets a new one, and a record has only one time")
        if sort:
            self._note("WITHIN is the origin's lateness: windows see rows in order, and a sink as they came")
        self._note(
            "ROWTIME is the origin's eventTime, so a row that a WHERE drops can still make others late"
        )
        return self._retime(source, self._at_origin(time), sort[1] if sort else 0), 0

    def _distinct(self, node: Node, values: list[Expr]) -> Node:
        sizes = [
            found[0] if (found := bucket(each)) else 1000
            for each in values
            if bucket(each) or is_rowtime(each)
        ]
        if not sizes:
            raise GapError("DISTINCT is translated with ROWTIME, or FLOOR or STEP of it, among its columns")
        config = {"within": duration(min(sizes))}
        return Node(node.title, "dedupe", config, (replace(node, title=f"{node.title} all"),), uses_time=True)


def _is_star(value: Expr) -> bool:
    return isinstance(value, Name) and value.parts[-1] == "*"


def _named(items: list[Item]) -> tuple[list[tuple[Column, Expr]], Expr | None]:
    time = next((each.value for each in items if each.name == ROWTIME), None)
    kept = [(at, each) for at, each in enumerate(items) if each.name != ROWTIME and not _is_star(each.value)]
    return [(Column(each.name or f"EXPR${at}"), each.value) for at, each in kept], time


def _require_distinct(names: list[str]) -> None:
    folded = [each.upper() for each in names]
    if repeated := next((each for each in names if folded.count(each.upper()) > 1), None):
        raise GapError(f"two columns are named {repeated}, and here case does not tell them apart")
