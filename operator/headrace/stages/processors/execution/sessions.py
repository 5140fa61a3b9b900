"""Finds the sessions that have ended, without going over the records of those that go on.

Beside the records it keeps the first and the last time of each open session. Those follow from the
records, so they are not stored.
"""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.sql.fields import find_field
from headrace.sql.queries.query import table_for
from headrace.sql.queries.windows import BEGINS, MOMENT, Window
from headrace.sql.times import TIME
from headrace.stages.processors.execution.spool import Spool, moments, stacked
from headrace.stages.processors.execution.workspace import Workspace

_LAST = "_hr_last"


class OpenSessions:
    def __init__(self, window: Window, gap: int, workspace: Workspace, folder: Path) -> None:
        self._names, self._gap = window.keys, gap
        self._keys = list(map(sql.identifier, window.keys))
        self._workspace = workspace
        self._folder = folder
        self._spans = Spool(folder)

    def __len__(self) -> int:
        return len(self._spans)

    def add(self, records: pa.Table) -> None:
        found = {name: find_field(name, records.column_names) for name in self._names}
        keys = {name: records[each] if each else pa.nulls(len(records)) for name, each in found.items()}
        self._spans.append(pa.table(keys | {TIME: records[TIME], _LAST: moments(records)}))

    def clear(self) -> None:
        self._spans.replace(())

    def take_ended(self, records: Spool, until: int) -> pa.Table | None:
        """Moves the records of the sessions that have ended out of the spool."""
        self._spans.replace(self._workspace.stream(self._merging(), {"spans": self._spans.table()}))
        spans = self._spans.table()
        has_ended = pc.less_equal(spans[_LAST], until - self._gap)
        if not (ended := spans.filter(has_ended)):
            return None
        self._spans.replace([spans.filter(pc.invert(has_ended))])
        # Where a key's type has widened, older records must be compared in the new one.
        shape = ended.select(list(self._names)).slice(0, 0)
        since, recent = pc.min(moments(ended)).as_py(), Spool(self._folder)
        for piece in records.take_since(since):
            # In a piece of their own, older records are left alone the next time.
            is_recent = pc.greater_equal(moments(piece), since)
            records.append(piece.filter(pc.invert(is_recent)))
            recent.append(piece.filter(is_recent))
        taken = Spool(self._folder)
        for piece in self._marked(stacked([recent.table(), shape]), ended):
            taken.append(piece.filter(piece[_LAST]).drop_columns([_LAST]))
            records.append(piece.filter(pc.invert(piece[_LAST])).drop_columns([_LAST]))
        return taken.table()

    def _merging(self) -> str:
        partition = f"PARTITION BY {', '.join(self._keys)}" if self._keys else ""
        # A record that falls within an earlier span ends before that does.
        reach = f"max({_LAST}) OVER (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
        opens = f"CASE WHEN {MOMENT} - {reach} < {self._gap} THEN NULL ELSE {TIME} END"
        in_order = f"WINDOW in_order AS ({partition} ORDER BY {TIME})"
        opened = f"SELECT *, {opens} AS _hr_opens FROM ({self._coarse()}) {in_order}"
        begun = f"SELECT *, max(_hr_opens) OVER in_order AS {BEGINS} FROM ({opened}) {in_order}"
        items = ", ".join([*self._keys, f"{BEGINS} AS {TIME}", f"max({_LAST}) AS {_LAST}"])
        return f"SELECT {items} FROM ({begun}) GROUP BY {', '.join([*self._keys, BEGINS])}"

    def _coarse(self) -> str:
        """What starts within one gap is of one session, so that only those have to be sorted."""
        items = ", ".join([*self._keys, f"min({TIME}) AS {TIME}", f"max({_LAST}) AS {_LAST}"])
        step = f"({MOMENT} + {2**62}) // {self._gap}"
        return f"SELECT {items} FROM {table_for('spans')} GROUP BY {', '.join([*self._keys, step])}"

    def _marked(self, records: pa.Table, ended: pa.Table) -> Iterator[pa.Table]:
        """With whether each record's session has ended. A key's sessions end in the order of their time."""
        items = ", ".join([*self._keys, f"max({_LAST}) AS {_LAST}"])
        same = " AND ".join(["true", *(f"r.{key} IS NOT DISTINCT FROM e.{key}" for key in self._keys)])
        query = (
            f"SELECT r.*, coalesce({MOMENT} <= e.{_LAST}, false) AS {_LAST} FROM {table_for('records')} r "
            f"LEFT JOIN (SELECT {items} FROM {table_for('ended')} GROUP BY ALL) e ON {same}"
        )
        return self._workspace.stream(query, {"records": records, "ended": ended})
