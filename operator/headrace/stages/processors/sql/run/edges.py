"""Where a watermark stands among tumbling or hopping windows."""

from typing import NamedTuple

from headrace.sql.queries.windows import BEGINS, ENDS, HOUR, Window, wall
from headrace.sql.times import END
from headrace.stages.processors.sql.run.workspace import Workspace

# More than any clock has been set back by, since zones have had names.
_SLACK = 3 * HOUR


class Edges(NamedTuple):
    # The end of the latest window that has closed.
    closed: int
    # The start and the end of the earliest that has not.
    start: int
    end: int


class EdgeFinder:
    def __init__(self, window: Window, workspace: Workspace) -> None:
        self._workspace = workspace
        self._size, self._slide = window.lengths(workspace.measure)
        self._window = window.simplified(self._slide)
        self._found: list[Edges] = []

    def at(self, watermark: int) -> Edges:
        if self._window.zone is None or watermark == END:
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
