"""Joins: of two streams within their windows, and of a stream with tables."""

from collections.abc import Iterator
from dataclasses import replace

from headrace.importers.sqlstream.relations import INPUTS, Node
from headrace.importers.sqlstream.scope import Scope, Side, rowtime
from headrace.sql.times import TIME
from headrace.translate import GapError
from headrace.translate.sqlstream.expressions import Renderer, bare
from headrace.translate.sqlstream.tree import ROWTIME, Expr, Form, Name, interval_sql, quoted


class Joins:
    """Built after the SELECT's expressions are translated, since only then are its fields known."""

    def __init__(self, scope: Scope, renderer: Renderer) -> None:
        self._scope, self._renderer = scope, renderer
        self._streams = [each for each in scope.sides if each.relation.lookup is None]
        if scope.sides[: len(self._streams)] != self._streams or len(self._streams) not in (1, 2):
            raise GapError("FROM is translated with one or two streams, and then tables")
        for side in scope.sides:
            side.is_joined = len(self._streams) > 1 or side not in self._streams
        # The conditions of an inner join with a table that are no keys.
        self.filters: list[Expr] = []
        self._keys = {each: list(self._keys_of(each)) for each in scope.sides[len(self._streams) :]}

    def build(self, title: str) -> Node:
        node = self._join(title) if len(self._streams) > 1 else self._streams[0].relation.node
        for side, keys in self._keys.items():
            fields = [{"name": name, "column": column} for column, name in side.fields.items()]
            config = {
                **(side.relation.lookup or {}),
                "keys": keys,
                "fields": fields,
                "onMissing": "Discard" if side.clause.join == "INNER" else "Pass",
                "onMultiple": "All",
            }
            node = Node(f"{title} {side.alias}", "lookup", config, (node,), parts=side.relation.node.parts)
            self._renderer.note(f"{side.relation.node.title} is read whole, and again at each refresh")
        return node

    def _conditions(self, side: Side) -> Iterator[Expr]:
        first = self._scope.sides[0].alias
        yield from (Form("{} = {}", (Name((first, it)), Name((side.alias, it)))) for it in side.clause.using)
        yield from _conjuncts(side.clause.on) if side.clause.on else ()

    def _keys_of(self, table: Side) -> Iterator[dict[str, str]]:
        has_key = False
        for condition in self._conditions(table):
            if key := self._key(table, condition):
                has_key = True
                yield key
            elif table.clause.join == "INNER":
                self.filters.append(condition)
            else:
                raise GapError("an outer join with a table is translated only with equal columns in ON")
        if not has_key or table.clause.join not in ("INNER", "LEFT"):
            raise GapError("a join with a table must be inner or LEFT, and have equal columns in ON")

    def _key(self, table: Side, condition: Expr) -> dict[str, str] | None:
        match bare(condition):
            case Form("{} = {}", (Name() as left, Name() as right)):
                pairs = sorted(map(self._scope.resolve, (left, right)), key=lambda each: each[0] is table)
                (side, own), (other, column) = pairs
                if other is table and side is not table and own.name != ROWTIME:
                    self._scope.field(table, column.name)
                    return {"field": self._scope.field(side, own.name), "column": column.name}
        return None

    def _join(self, title: str) -> Node:
        left, right = self._streams
        if left.relation.shift != right.relation.shift or left.relation.shift is None:
            raise GapError("a join of windowed results with other records is not translated")
        (a, b), renderer = (
            (quoted(each.alias) for each in self._streams),
            replace(self._renderer, column=self._of),
        )
        behind, ahead = (self._reach(each) for each in (right, left))
        if not (left.clause.window or right.clause.window):
            raise GapError(
                "a join of two streams needs OVER on one; if one is a table, describe it with --table"
            )
        bounds = f"{b}.{TIME} BETWEEN {a}.{TIME} - {behind} AND {a}.{TIME} + {ahead}"
        conditions = [*map(renderer.sql, self._conditions(right)), bounds]
        items = [
            f"{self._of(Name((side.alias, column)))} AS {quoted(name)}"
            for side in self._streams
            for column, name in side.fields.items()
        ]
        query = (
            f"SELECT {', '.join(items) or 'true AS matched'}\nFROM {INPUTS[0]} AS {a}\n"
            f"{right.clause.join} JOIN {INPUTS[1]} AS {b}\nON {' AND '.join(conditions)}"
        )
        if right.clause.join != "INNER":
            renderer.note("a row without a match is emitted once its window has passed, with its own ROWTIME")
        inputs = (left.relation.node, right.relation.node)
        return Node(f"{title} join", "sql", {"query": query}, inputs, uses_time=True)

    def _of(self, name: Name) -> str:
        side, column = self._scope.resolve(name)
        prefix = f"{quoted(side.alias)}."
        return (
            rowtime(side.relation.shift, prefix) if column.name == ROWTIME else prefix + quoted(column.name)
        )

    def _reach(self, side: Side) -> str:
        """How long a row of this side waits for rows of the other."""
        if side.clause.window is None:
            return "INTERVAL 0 SECOND"
        window = self._renderer.completed(side.clause.window)
        match window.frame:
            case ("RANGE", int(length), 0) if not window.partition:
                return interval_sql(length)
        raise GapError("a join's window is translated only as RANGE INTERVAL ... PRECEDING")


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    match bare(condition):
        case Form("{} AND {}", parts):
            yield from (each for part in parts for each in _conjuncts(part))
        case Form("{} OR {}") as either:
            yield Form("({})", (either,))
        case other:
            yield other
