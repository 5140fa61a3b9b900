"""Finds the origins that have run too far ahead, in event time, of one that they are combined with.

What such an origin reads can only wait in a stage's state. Holding it back keeps that state small
while a backlog is read. It changes no result.
"""

from collections.abc import Collection, Mapping, Sequence

from headrace.api.plan import PlannedStage
from headrace.engines.standard.event_time import EventTimeAssigner

MOST_RECORDS_AHEAD = 100_000


class Alignment:
    def __init__(
        self,
        stages: Sequence[PlannedStage],
        assigners: Mapping[str, EventTimeAssigner],
        timed: Collection[str],
    ) -> None:
        self._assigners = {name: assigner for name, assigner in assigners.items() if assigner.reads_time}
        above: dict[str, set[str]] = {}
        for stage in stages:
            inputs = (above.get(lane.stage, set()) for lane in stage.inputs if lane.carries_data)
            above[stage.name] = ({stage.name} & self._assigners.keys()).union(*inputs)
        self._partners = {
            name: {other for stage in timed if name in above[stage] for other in above[stage]} - {name}
            for name in self._assigners
        }
        # For each origin, the latest time after each batch that is still ahead, and the batch's size.
        self._ahead: dict[str, list[tuple[int, int]]] = {name: [] for name in self._assigners}

    def note(self, origin: str, rows: int) -> None:
        if self._partners.get(origin):
            self._ahead[origin].append((self._assigners[origin].latest, rows))

    def too_far_ahead(self) -> set[str]:
        """No origin waits for one that has ended or gone quiet."""
        for name, partners in self._partners.items():
            assigner = self._assigners[name]
            moving = [self._assigners[each].latest for each in partners if self._assigners[each].is_moving]
            slowest = min(moving, default=assigner.latest)
            self._ahead[name] = [each for each in self._ahead[name] if each[0] > slowest]
            assigner.is_held = sum(rows for _, rows in self._ahead[name]) > MOST_RECORDS_AHEAD
        return {name for name, assigner in self._assigners.items() if assigner.is_held}
