"""Aggregates by window.

Where every aggregate has a partial result, it keeps one for each group and pane: the longest span that
no window's edge cuts. Otherwise, and for sessions, it keeps what the query needs of each record.
"""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import pyarrow as pa

from headrace import sql
from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.tables import Fields
from headrace.sql import times
from headrace.sql.expressions import Node, names_in, render_select
from headrace.sql.fields import find_field
from headrace.sql.queries import scope
from headrace.sql.queries.plans import Grouped, mentions_bounds
from headrace.sql.queries.query import table_for
from headrace.sql.queries.syntax import column_name, item, of_class, relation, text_of
from headrace.sql.queries.windows import (
    BEGINS,
    END,
    ENDS,
    HOUR,
    MOMENT,
    PLACE,
    START,
    Window,
    wall,
    with_bounds,
)
from headrace.sql.steps import Assign, Step
from headrace.sql.times import TIME
from headrace.stages.processors.execution.partials import on_operands, operands_of, partials_of, with_names
from headrace.stages.processors.execution.passes import SortedQuery
from headrace.stages.processors.execution.sessions import OpenSessions
from headrace.stages.processors.execution.spool import stacked
from headrace.stages.processors.execution.timed import TimedProcessor
from headrace.stages.processors.execution.workspace import OUTPUT_TIME, Workspace

_PANES = "_hr_panes"
_ROWS_TO_FOLD = 500_000
# A fold goes over all partial results again, so it waits until they are a small part of its work.
_ROWS_FOR_A_PARTIAL = 4
# With more partial results, a checkpoint stores the new records beside them, and not all of them anew.
_MOST_FOLDED_TO_STORE = 50_000
# More than any clock has been set back by, since zones have had names.
_SLACK = 3 * HOUR


class Edges(NamedTuple):
    # The end of the latest window that has closed.
    closed: int
    # The start and the end of the earliest that has not.
    start: int
    end: int


class _EdgeFinder:
    def __init__(self, window: Window, workspace: Workspace) -> None:
        self._workspace = workspace
        self._size, self._slide = window.lengths(workspace.measure)
        self._window = window.simplified(self._slide)
        self._found: list[Edges] = []

    def at(self, watermark: int) -> Edges:
        if self._window.zone is None or watermark == times.END:
            closed = watermark - (watermark - self._size - self._window.origin) % self._slide
            return Edges(closed, closed - self._size + self._slide, closed + self._slide)
        known = next((each for each in self._found if each.closed <= watermark < each.end), None)
        if known is None:
            self._found = [known := self._by_wall_clock(watermark, self._window.zone), *self._found[:1]]
        return known

    def last_end(self, moment: int) -> int:
        """Of the windows that start no later than this."""
        if self._window.zone is None:
            return moment - (moment - self._window.origin) % self._slide + self._size
        shown = wall(str(moment), self._window.zone)
        return self._ask(f"max({ENDS}) FILTER ({BEGINS} <= {moment})", shown)[0]

    def _by_wall_clock(self, watermark: int, zone: str) -> Edges:
        is_open = f"FILTER ({ENDS} > {watermark})"
        items = f"max({ENDS}) FILTER ({ENDS} <= {watermark}), min({BEGINS}) {is_open}, min({ENDS}) {is_open}"
        return Edges(*self._ask(items, f"{wall(str(watermark), zone)} - {self._size}"))

    def _ask(self, items: str, shown: str) -> list[int]:
        """About the windows that start near a time of the wall clock."""
        steps = _SLACK // self._slide + 2
        start = f"{self._window.rounded(f'({shown})', self._slide)} + range * {self._slide}"
        windows = self._window.bounded(f"range({-steps}, {steps + 1})", start, self._size)
        with self._workspace.bound(f"SELECT {items} FROM ({windows})", {}) as relation:
            return list(relation.fetchall()[0])


class WindowAggregator(TimedProcessor):
    def __init__(self, plan: Grouped, context: Context) -> None:
        self._plan, self._window = plan, plan.window
        self._input = plan.tree["from_table"]["input"]
        super().__init__([self._input, _PANES], context)
        with self.workspace.explaining():
            self._size, self._slide = self._window.lengths(self.workspace.measure)
        self._is_session = self._window.kind == "session"
        self._edges = _EdgeFinder(self._window, self.workspace)
        self._sessions = OpenSessions(self._window, self._size, self.workspace, context.scratch)
        self._bounds = () if plan.bucket else (START, END)
        # A record that WHERE leaves out still keeps its session open.
        where = plan.tree["where_clause"]
        self._filters_first = not (self._is_session or (self._bounds and mentions_bounds(where)))
        select = with_names({**plan.tree, "where_clause": None if self._filters_first else where})
        self._operands = operands_of(select)
        self._select = on_operands(select, self._operands)
        aliases = scope.aliased(select)
        groups = [*scope.groups(select), *filter(None, [select["where_clause"]])]
        groups += [aliases[name.lower()] for name in names_in(groups) if name.lower() in aliases]
        self._groups = [each for each in groups if text_of(each) != plan.bucket]
        grouped_by = {name.lower() for name in names_in(self._groups)}
        self._keys = grouped_by.difference([TIME], self._bounds, aliases)
        self._partials = None if self._is_session or TIME in grouped_by else partials_of(self._select)
        read = grouped_by if self._partials else {name.lower() for name in names_in([self._select, groups])}
        self._fields = sorted(read.difference([TIME], self._bounds, self._operands))
        # Of the records that were last folded.
        self._folded: pa.Schema | None = None

    def steps(self, fields: Fields) -> list[Step]:
        """Evaluating all that can fail now makes a bad record an error record, and spares its window."""
        names, where = scope.Scope(self._plan.tree, fields), self._plan.tree["where_clause"]
        steps: list[Step] = [names.keep(where)] if where and self._filters_first else []
        steps += [
            names.attempt(each)
            for each in self._groups
            if not (_field(each, fields) or (self._bounds and mentions_bounds(names.resolved(each))))
            and names.text(each) != self._plan.bucket
        ]
        return steps + [
            Assign(name, names.text(node), scope.failure_of(node))
            for name, node in self._operands.items()
            if not _field(node, fields)
        ]

    def hold(self, name: str, records: Batch) -> None:
        present = records.column_names
        columns = {found: records[found] for each in self._fields if (found := find_field(each, present))}
        columns |= {each: pa.nulls(records.num_rows) for each in self._keys if not find_field(each, present)}
        for column, node in self._operands.items():
            columns[column] = records[column if column in present else _field(node, [*present])]
        spool = self.spools[name]
        spool.append(pa.table(columns | {TIME: records[TIME], PLACE: records[PLACE]}))
        if self._is_session:
            self._sessions.add(records)
        if self._partials and not self.spools[_PANES] and not self._partials.can_add_up(columns):
            self._partials = None
        if len(spool) > max(_ROWS_TO_FOLD, _ROWS_FOR_A_PARTIAL * len(self.spools[_PANES])):
            self._fold()

    def release(self, after: int, until: int) -> Iterator[Batch]:
        earliest = min(moment for spool in self.spools.values() if (moment := spool.earliest()) is not None)
        if self._is_session:
            if earliest + self._size <= until:
                yield from self._release_sessions(until)
            return
        if until < self._edges.at(max(after, earliest)).end:
            return
        self._fold()
        spool = self.spools[_PANES if self._partials else self._input]
        held = spool.table()
        columns = self._partials.restored(held) if self._partials else "*"
        source = f"(SELECT {columns} FROM {table_for(_PANES)} WHERE {MOMENT} < {until})"
        windows = self._window.assignment(source, self.workspace.measure)
        yield from self._answer(f"FROM ({windows}) WHERE {ENDS} > {after} AND {ENDS} <= {until}", held)
        spool.forget_before(self._edges.at(until).start)

    def close_results(self, after: int, latest: int) -> Generator[Batch, None, int]:
        yield from self.release_all(after)
        return latest + self._size if self._is_session else self._edges.last_end(latest)

    def open_from(self) -> int:
        if self._is_session or self.reached == times.BEGINNING:
            return self.reached
        return self._edges.at(self.reached).closed

    def held(self) -> int:
        return len(self._sessions) if self._is_session else super().held()

    def _release_sessions(self, until: int) -> Iterator[Batch]:
        spool = self.spools[self._input]
        if until == times.END:
            self._sessions.clear()
        ended = spool.table() if until == times.END else self._sessions.take_ended(spool, until)
        if ended is not None:
            sessions = self._window.assignment(table_for(_PANES), self.workspace.measure)
            yield from self._answer(f"FROM ({sessions}) ORDER BY {PLACE}", ended)

    def _answer(self, windows: str, held: pa.Table) -> Iterator[Batch]:
        select = self._partials.select if self._partials else self._select
        source = with_bounds(self._window, windows, ENDS) if self._bounds else windows
        select = {
            **select,
            "select_list": [
                *select["select_list"],
                item(f"make_timestamptz(max({ENDS}) - 1) AS {OUTPUT_TIME}"),
            ],
        }
        if select["group_sets"]:
            groups = [*select["group_expressions"], *map(item, self._bounds)]
            select |= {"group_expressions": groups, "group_sets": [list(range(len(groups)))]}

        def unsorted(condition: str) -> str:
            records = relation(f"(FROM ({source}) WHERE {condition})", select["from_table"]["alias"])
            return render_select({**select, "from_table": records})

        # OVER looks across the groups.
        fields = [] if of_class(select, "WINDOW") else scope.plain_fields(select, scope.groups(select))
        keys = [
            sql.identifier(each) for each in fields if find_field(each, [*held.column_names, *self._bounds])
        ]
        query = SortedQuery(unsorted, "ALL", f"{OUTPUT_TIME}, * EXCLUDE ({OUTPUT_TIME})", keys)
        return self.workspace.stream_sorted(query, {_PANES: held})

    def _fold(self) -> None:
        """Adds the records to the partial results in the order of their arrival, as one query would."""
        records, panes = self.spools[self._input], self.spools[_PANES]
        if not (self._partials and records):
            return
        earlier = [self._partials.widenable(panes.table())] if panes else []
        if earlier and self._partials.has_turned_to_text(earlier[0], records.table()):
            raise StageError(
                "its open windows hold a min or max of a field that has become text, which sorts otherwise. "
                "Change the type back; or remove the Job's output and change its resetToken",
                reason="OrphanedOffsets",
            )
        held = stacked([*earlier, records.table()])
        keys = [
            sql.identifier(found) for each in self._fields if (found := find_field(each, held.column_names))
        ]
        window = self._window.simplified(self._slide)
        pane = window.rounded(window.moment, math.gcd(self._size, self._slide))
        # On a wall clock, the time at which a pane starts may not exist.
        time = f"min({TIME})" if window.zone else f"make_timestamptz({pane})"
        items = [*keys, f"{time} AS {TIME}", *self._partials.folds(has_earlier=bool(earlier))]
        query = f"SELECT {', '.join(items)} FROM {table_for(_PANES)} GROUP BY {', '.join([*keys, pane])}"
        self._folded = records.table().schema
        records.replace(())
        panes.replace(self.workspace.stream(query, {_PANES: held}))

    def snapshot(self) -> bytes | None:
        # A fold may refuse records of other types, and must do so before a checkpoint covers them.
        is_large = len(self.spools[_PANES]) > _MOST_FOLDED_TO_STORE
        if not (is_large and self.spools[self._input].table().schema == self._folded):
            self._fold()
        held = super().snapshot()
        return held if held is None or held.startswith(times.CLOSED) else self._mark + held

    def restore(self, snapshot: bytes) -> None:
        if not snapshot.startswith((self._mark, times.CLOSED)):
            raise StageError(
                "its open windows have another length than a parameter now gives. Change that back; "
                "or, to start over, change the Job's resetToken",
                reason="OrphanedOffsets",
            )
        super().restore(snapshot.removeprefix(self._mark))
        self._folded = self.spools[self._input].table().schema
        if self.spools[self._input] and not self.spools[_PANES]:
            self._partials = None
            if self._is_session:
                self._sessions.add(self.spools[self._input].table())

    @property
    def _mark(self) -> bytes:
        return f"{self._size} {self._slide}\n".encode()


def _field(node: Node, fields: Fields | list[str]) -> str | None:
    """The field, if the node only names one that the records have."""
    name = column_name(node)
    return name and (TIME if name == TIME else find_field(node["column_names"][0], fields))
