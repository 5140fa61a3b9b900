"""Carries the origins' watermarks down the lanes.

A lane has two. One speaks for this run alone, and passes everything once the lane's origins have ended.
The other also holds for later runs, and a stage that stays open between runs goes by that one.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from headrace.api.plan import PlannedStage
from headrace.engines.standard.event_time import EventTimeAssigner
from headrace.plugin.processor import BatchProcessor, Output
from headrace.sql import times
from headrace.stages.registry import config_of

MOST_RECORDS_AHEAD = 100_000


class _Marks(NamedTuple):
    this_run: int
    all_runs: int


class Watermarks:
    def __init__(self, stages: Sequence[PlannedStage], holders: Mapping[str, BatchProcessor]) -> None:
        self._stages = stages
        self._holders = holders
        self._assigners = {
            name: each for name, each in holders.items() if isinstance(each, EventTimeAssigner)
        }
        self._waiting_for_the_end = {stage.name for stage in stages if config_of(stage).needs_whole_run()}
        # The stages that have been told of the end of the run, and have emitted what they held for it.
        self.finished: set[str] = set()
        for limit in filter(None, (assigner.overshot for assigner in self._assigners.values())):
            for holder in holders.values():
                holder.withdraw_watermark(beyond=limit)

    def tick(self, ended: Collection[str]) -> None:
        for name, assigner in self._assigners.items():
            assigner.has_ended = name in ended
            others = (each.reached for each in self._assigners.values() if each is not assigner)
            assigner.tick(max(others, default=times.BEGINNING))

    def advance(self) -> Iterator[tuple[PlannedStage, Iterator[Output]]]:
        """What each stage releases. It must have reached the stages below before the next is asked for."""
        # Errors and events are timed as they arrive.
        now, marks = times.now(), dict[str, _Marks]()
        for stage in self._stages:
            inputs = [
                marks.get(lane.stage, _Marks(times.END, times.END)) if lane.carries_data else _Marks(now, now)
                for lane in stage.inputs
            ]
            this_run = min((each.this_run for each in inputs), default=times.BEGINNING)
            all_runs = min((each.all_runs for each in inputs), default=times.BEGINNING)
            if stage.at_end == "StayOpen":
                this_run = all_runs
            holder, is_finished = self._holders.get(stage.name), stage.name in self.finished
            if isinstance(holder, EventTimeAssigner):
                this_run, all_runs = holder.watermark(this_run), holder.promised
            elif holder and not (is_finished and stage.name in self._waiting_for_the_end):
                if not is_finished:
                    yield stage, holder.advance(this_run)
                this_run, all_runs = holder.watermark(this_run), holder.watermark(all_runs)
            marks[stage.name] = _Marks(this_run, all_runs)


class Alignment:
    """Finds the origins that have run too far ahead, in event time, of one that they are combined with.

    What such an origin reads can only wait in a stage's state. Holding it back keeps that state small while a
    backlog is read. It changes no result.
    """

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
