"""Judges a run before it publishes: what it may replace, and what it may not repeat.

The rules hold for every destination, as they go by `write_mode` alone. A refusal comes before the checkpoint,
so nothing of what it objects to is published, and the offsets stay.

- Nothing new replaces nothing, and only the new never replaces the whole, unless `read: New` is stated.
- Input that is missing, or that was all rejected, is not an empty source. No offset moves past the latter.
- What was delivered before is not appended again, unless `mode: Append` is stated.
- What was appended from input that is gone is not replaced, unless the Job consents.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from headrace.api.errors import StageError, blaming
from headrace.api.model import digest
from headrace.api.plan import ERRORS, EVENTS, Lane, PlannedStage
from headrace.engines.checkpoint import offsets
from headrace.engines.checkpoint.recovery import Recovered
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.engines.standard.origin_reader import OriginReader
from headrace.engines.standard.stage_factory import StageFactory
from headrace.engines.standard.stats import Tally
from headrace.plugin.config import OriginConfig
from headrace.plugin.coverage import Coverage, repeat_problem
from headrace.plugin.origin import Position
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.files.config import FilesWrite
from headrace.stages.connectors.files.write.names import reads_by_date
from headrace.stages.registry import config_of

# A run with fewer records may well have only bad ones.
_MANY_KEPT, _MANY_DISCARDED = 10, 2
# These give a new Job none of the records that another has had.
_GIVING_ONCE = ("amqp.read", "http.listen", "socket.read", "lifecycle")


class RunGuard:
    def __init__(
        self,
        factory: StageFactory,
        stages: Sequence[PlannedStage],
        recovered: Recovered,
        readers: Sequence[OriginReader],
        writers: Sequence[DestinationWriter],
        tally: Tally,
    ) -> None:
        self._factory = factory
        self._stages = {stage.name: stage for stage in stages}
        self._coverage = Coverage(
            {stage.name: config_of(stage) for stage in stages}, {stage.name: stage.inputs for stage in stages}
        )
        self._destinations = self._coverage.destinations()
        self._origins = [each for each in self._coverage.configs.values() if isinstance(each, OriginConfig)]
        self._recovered = recovered
        self._readers = {reader.stage: reader for reader in readers}
        self._writers = {writer.stage.name: writer for writer in writers}
        self._tally = tally
        self._repeating = {name: self._coverage.repeating_origins(name) for name in self._writers}
        self._replacing = self._coverage.replacing()
        # The origins that leave out what earlier runs have read. Known at the end of the input.
        self._partial: set[str] = set()
        # Since the last checkpoint: each destination, with a table that it has been told to load anew.
        self._loads: set[tuple[str, str]] = set()
        self._first_loads: dict[tuple[str, str], str] = {}
        self._may_append: set[str] = set()
        for name, writer in self._writers.items():
            writer.on_write = partial(self._note_write, name)
            writer.destination.gets_everything = self._gets_everything(name)
        for name, reader in self._readers.items():
            reader.origin.gives_whole_deliveries = self._coverage.is_delivered_whole(name)

    def judge_start(self) -> None:
        for name in self._coverage.appending_unasked():
            self._judge_repeat(name, None)
            self._require_no_repeated_children(name)
            self._require_no_predecessor(name)
            if self._factory.plan.ephemeral and self._takes_data(name) and self._holds_output(name):
                self._factory.warn(
                    f"stage '{name}': it adds to earlier output. Without a state folder, each run reads and "
                    "appends everything: pass --state, or state mode"
                )

        for name in self._replacing:
            self._require_no_only_copy(name)
        for stage, origin, problem in self._coverage.forgetful():
            if self._recovered.has_run_before and origin in self._factory.feeds.resumed:
                raise StageError(problem, reason="OnlyNewRecords").at(stage)

    @property
    def rejects_all(self) -> bool:
        """Whether the run has rejected all so far. If it fails for that, no offset may have moved."""
        return bool(self._tally.failed) and self._rejecting_stage() is not None

    def judge_input(self, moves: Mapping[str, Position]) -> set[str]:
        """At the end of the input. Returns the processors that have nothing to sum up, and must not."""
        self._partial = {
            name for name in self._readers if self._is_partial(name, moves.get(name, Position()))
        }
        idle = set()
        for name in self._coverage.summing():
            below = self._coverage.destinations(name)
            changed = [each for each, config in below.items() if config.write_mode(None) != "Append"]
            overwritten = [each for each in changed if below[each].write_mode(None) != "Unstated"]
            origins = self._coverage.origins(name)
            self._require_input(name, [each for each in overwritten if each not in self._replacing])
            if self._is_idle(name):
                # A row that says "none in this run" is right where each run's result was asked to be added.
                if overwritten or not all(origins[each].states_read() for each in self._partial & {*origins}):
                    idle.add(name)
                continue
            # A source that is named by the run's date is a new source each day.
            is_dated = all(self._stages[each].is_dated for each in self._partial & {*origins})
            if not is_dated or any(self._may_hold_output(each) for each in below.keys() - self._replacing):
                self._require_whole(name, overwrites=bool({*overwritten} - {*self._replacing}))
        return idle

    def judge_output(self) -> set[str]:
        """Once all is written. Returns the destinations that have nothing to replace their output with."""
        idle = set()
        self._require_no_grown_repeat()
        for name in self._replacing:
            origins = self._coverage.origins(name)
            is_repeatable = any(each.delivers_everything() for each in origins.values())
            # What a stage has held since an earlier run, or an event, cannot be had again.
            if self._is_idle(name) and (is_repeatable or not self._writers[name].has_uncommitted):
                if (stall := self._recovered.history.idle_stall(name)) and self._may_hold_output(name):
                    raise StageError(stall.message, reason=stall.reason).at(name)
                idle.add(name)
                continue
            for table in (None, *self._tally.tables):
                self._require_accepted(name, table)
            self._require_input(name, [name])
            if self._partial & {*origins} and self._may_hold_output(name):
                self._require_whole(name, overwrites=True)
                self._require_whole_delivery(name)
        # The sum of no records must not be upserted over the right one either.
        for stage in self._coverage.summing():
            for name, config in self._coverage.destinations(stage).items():
                if config.write_mode(None) == "Upsert" and self._writers[name].has_uncommitted:
                    self._require_accepted(stage, None)
        if (rejecting := self._rejecting_stage()) and self._has_failed_many(rejecting):
            problem = (
                "every record was rejected, so the offsets stay, and the next run reads them again. "
                f"Mend the input, or the stage. The last: {self._tally.last_messages[rejecting]}"
            )
            raise StageError(problem, reason="AllRejected").at(rejecting)
        return idle

    def judge_loads(self) -> None:
        """Before each checkpoint. None falls inside a load, or before a snapshot's first rows."""
        for name, table in sorted(self._loads):
            self._require_accepted(name, table)
        self._loads.clear()
        self._tally.tables.clear()

    def _note_write(self, name: str, table: TableInfo | None) -> None:
        mode = self._destinations[name].write_mode(table)
        if mode == "Unstated":
            self._judge_repeat(name, table)
        elif table and (mode == "Load" or (mode == "Upsert" and table.starts_snapshot)):
            self._loads.add((name, table.name))

    def _judge_repeat(self, name: str, table: TableInfo | None) -> None:
        plan, origins = self._factory.plan, self._repeating[name]
        if table and self._is_repeat(name, table) and (plan.continuous or self._may_hold_output(name)):
            problem = repeat_problem(f"the rows of {table.name}", may_replace=self._coverage.is_whole(name))
            raise StageError(problem, reason="RepeatedRecords").at(name)
        is_load = bool(table and table.load)
        if name in self._may_append or not (origins or (is_load and plan.ephemeral)):
            return
        # Without a state folder, only the output can tell of an earlier run.
        if (
            self._may_hold_output(name)
            if self._recovered.has_run_before
            else plan.ephemeral and self._holds_output(name)
        ):
            what = f"all records of '{origins[0]}'" if origins else f"the rows of {table and table.name}"
            problem = repeat_problem(what, may_replace=self._coverage.is_whole(name))
            raise StageError(problem, reason="RepeatedRecords").at(name)
        self._may_append.add(name)

    def _require_no_repeated_children(self, name: str) -> None:
        """A first run is right, unless it goes on for ever."""
        if (problem := self._coverage.repeated_children(name)) and (
            self._factory.plan.continuous or (self._recovered.has_run_before and self._may_hold_output(name))
        ):
            raise StageError(problem, reason="RepeatedRecords").at(name)

    def _require_no_grown_repeat(self) -> None:
        for name in self._coverage.appending_unasked():
            for origin in self._coverage.direct_origins(name):
                if origin in self._readers and self._readers[origin].origin.has_repeated:
                    what = f"the earlier records of a delivery that has grown in '{origin}'"
                    problem = repeat_problem(what, may_replace=False)
                    raise StageError(problem, reason="RepeatedRecords").at(name)

    def _require_no_only_copy(self, name: str) -> None:
        """At the start, since even a run that replaces nothing leaves no trace of the edit."""
        recovered = self._recovered
        if not recovered.deliveries.has_added_to(self._writers[name]):
            return
        assert recovered.history.latest
        token = f"{name}:{digest([recovered.history.latest.epoch, self._stages[name].digest])[-8:]}"
        for origin in () if token in self._factory.plan.discard_offsets else self._coverage.origins(name):
            with blaming(origin):
                earlier = offsets.starting_position(origin, {}, recovered.last_read)
                has_lost = self._readers[origin].origin.has_lost(earlier)
            if has_lost and not recovered.history.was_one_load(origin, name):
                problem = (
                    f"it would replace what it has appended, and files that '{origin}' read for that are "
                    "gone or rewritten, so this may be the only copy of their records. To keep them, give "
                    "this stage a new path or table. To give them up, "
                    f"add '{token}' to the Job's discardOffsets"
                )
                raise StageError(problem, reason="InputGone").at(name)

    def _require_whole_delivery(self, name: str) -> None:
        """`read: New` says that a delivery is complete, and not that each of its files is."""
        config, writer = self._destinations[name], self._writers[name]
        is_partitioned = isinstance(config, FilesWrite) and config.mode == "ReplacePartitions"
        fields = config.partition_by if isinstance(config, FilesWrite) and is_partitioned else None
        for stage in sorted(self._partial & {*self._coverage.origins(name)}):
            origin = self._readers[stage].origin
            is_split = origin.splits_partition(fields) if fields else None
            remedy = "If they are out of date, remove them from the input"
            if is_split is None and origin.corrects_a_part:
                is_split = writer.call(writer.destination.splits_delivery).result()
                remedy = "If it is complete by itself, deliver it under a new name instead"
            if is_split:
                problem = (
                    f"a file of '{stage}' has changed, and the output would lose the records of the files "
                    f"beside it, which have not. To keep them, set read: All on '{stage}'. {remedy}"
                )
                raise StageError(problem, reason="OnlyNewRecords").at(name)

    def _require_no_predecessor(self, name: str) -> None:
        """A Job that was renamed has no offsets, and only the output can tell of its earlier name."""
        origins, recovered = self._factory.feeds.origins[name], self._recovered
        has_offsets = any(recovered.merged[each].splits for each in origins if each in recovered.merged)
        if recovered.has_run_before or has_offsets or self._factory.plan.ephemeral:
            return
        stages = [self._stages[each] for each in origins]
        is_backfill = self._backfills_files(name)
        if any((each.is_dated and not is_backfill) or each.type in _GIVING_ONCE for each in stages):
            return
        writer = self._writers[name]
        if other := writer.call(writer.destination.predecessor).result():
            job = other.removeprefix(f"{self._factory.plan.namespace}/")
            remedy = (
                "Leave this date out of the backfill, or remove the files that were written for it"
                if is_backfill
                else f"If this is that Job, name it '{job}' again; or hold it, and give it the result of "
                f"`headrace offsets export {job}` with `headrace offsets import`. To write "
                "all anew, give this stage a new path"
            )
            problem = (
                f"the Job '{job}' has appended the same input here, and this Job would append it again. "
                f"{remedy}. If the two pick different records, or to keep every copy, state mode: Append"
            )
            raise StageError(problem, reason="RepeatedRecords").at(name)

    def _backfills_files(self, name: str) -> bool:
        """Whether this is a backfill whose date only chooses the files that a destination gets."""
        plan, above = self._factory.plan, self._coverage.above(name, lambda lane: lane.carries_data)
        dated = [self._stages[each] for each in above if self._stages[each].is_dated]
        return bool(plan.parent_job and dated) and all(reads_by_date(each, plan.parameters) for each in dated)

    def _gets_everything(self, name: str) -> bool:
        origins = self._coverage.origins(name).values()
        above = self._coverage.above(name, lambda _: True)
        is_dated = any(self._stages[each].is_dated for each in above)
        return self._takes_data(name) and not is_dated and all(each.reads_everything() for each in origins)

    def _rejecting_stage(self) -> str | None:
        """The stage to blame, if none of an origin's records reached a destination."""
        state, tally = self._recovered.state, self._tally
        has_delivered = state.run_id == self._factory.run_id and state.records.out
        if has_delivered or self._factory.plan.is_trial or any(each.continuous() for each in self._origins):
            return None
        for origin in self._readers:
            blamed = all_rejected(list(self._stages.values()), origin, tally)
            below = [name for name in self._writers if origin in self._factory.feeds.origins[name]]
            # What a replay rejects is stored already.
            if below and all(name in blamed for name in below) and self._stages[origin].type != "errors.read":
                return blamed[below[0]]
        return None

    def _has_failed_many(self, name: str) -> bool:
        readers = (each for each in self._stages.values() if Lane(name, ERRORS) in each.inputs)
        is_kept = self._stages[name].on_error == "Route" and any(each.type != "discard" for each in readers)
        return self._tally.failed[name] >= (_MANY_KEPT if is_kept else _MANY_DISCARDED)

    def _is_repeat(self, name: str, table: TableInfo) -> bool:
        if table.is_repeat is not None or table.load is None:
            return bool(table.is_repeat)
        first = self._first_loads.setdefault((name, table.name), table.load)
        return self._recovered.has_run_before or first != table.load

    def _takes_data(self, name: str) -> bool:
        return any(lane.carries_data for lane in self._stages[name].inputs)

    def _is_partial(self, origin: str, moved: Position) -> bool:
        config, recovered = self._coverage.configs[origin], self._recovered
        assert isinstance(config, OriginConfig)
        offsets = recovered.merged[origin].splits.values() if origin in recovered.merged else ()
        is_earlier = [each.epoch < recovered.first_epoch for each in offsets]
        if recovered.state.run_id == self._factory.run_id and not all(is_earlier):
            # An earlier version of the pipeline, which could checkpoint, has read a part of this run.
            return True
        if config.reads_everything():
            return False
        # Such as dedupe, which lets only the new through whatever the origin delivers.
        if any(origin in self._coverage.origins(name) for name in recovered.held if name in self._stages):
            return True
        if config.delivers_everything():
            return False
        # Later offsets are those of this run's other instances. A queue keeps none, and yet gives the new.
        is_queue = recovered.has_run_before and not (recovered.starts_over or offsets or moved.splits)
        return is_queue or any(is_earlier)

    def _is_silent(self, origin: str) -> bool:
        """An empty load has no record, and yet says something."""
        has_table = any(origin in each.entered for each in self._tally.tables.values())
        config = self._coverage.configs[origin]
        assert isinstance(config, OriginConfig)
        is_delivered = (
            config.states_read() and origin in self._readers and self._readers[origin].origin.has_delivered
        )
        return not (self._tally.entered[origin] or has_table or is_delivered)

    def _is_idle(self, stage: str) -> bool:
        """Whether nothing is new, so that leaving the stage's output as it is loses nothing."""
        origins = self._coverage.origins(stage)
        partial = self._partial & {*origins}
        others = [name for name in origins if name not in partial and not self._is_silent(name)]
        if not partial or not all(map(self._is_silent, partial)):
            return False
        return not others or (
            all(origins[name].delivers_everything() for name in others)
            and all(origins[name].states_read() for name in partial)
        )

    def _require_whole(self, stage: str, *, overwrites: bool) -> None:
        for name, config in self._coverage.origins(stage).items():
            if name not in self._partial:
                continue
            if config.reads_everything():
                problem = (
                    f"an earlier version has read a part of '{name}' in this run, so it would get only the "
                    "rest. To read it all, change the Job's resetToken"
                )
            elif not config.states_read():
                problem = self._coverage.only_new_problem(stage, name)
            elif overwrites and self._is_silent(name):
                remedy = "Set read: All there"
                if not config.can_read_again():
                    remedy = "Append its records to files, and have another Job read all of those"
                problem = (
                    f"'{name}' has nothing new while another origin has, so the output would lose what came "
                    f"from '{name}'. {remedy}"
                )
            else:
                continue
            raise StageError(problem, reason="OnlyNewRecords").at(stage)

    def _require_input(self, stage: str, destinations: Collection[str]) -> None:
        for name in self._coverage.origins(stage).keys() - self._partial:
            missing = self._readers[name].origin.missing
            for each in destinations if missing else ():
                if self._may_hold_output(each):
                    problem = f"'{each}' would lose what it holds, since {missing}"
                    raise StageError(problem, reason="NoInput", retryable=True).at(name)

    def _require_accepted(self, name: str, table: str | None) -> None:
        tally = self._tally if table is None else self._tally.tables.get(table, Tally())
        for origin in self._coverage.origins(name) if tally.failed else ():
            if stage := all_rejected(list(self._stages.values()), origin, tally).get(name):
                problem = (
                    f"every record{f' of {table}' if table else ''} for '{name}' was rejected, so its output "
                    f"stays as it is. The last: {tally.last_messages[stage]}"
                )
                raise StageError(problem, reason="AllRejected").at(stage)

    def _holds_output(self, name: str) -> bool | None:
        writer = self._writers[name]
        return writer.call(lambda: writer.destination.holds_output(self._recovered.first_epoch)).result()

    def _may_hold_output(self, name: str) -> bool:
        return self._holds_output(name) is not False


def all_rejected(stages: Sequence[PlannedStage], origin: str, tally: Tally) -> dict[str, str]:
    """Each stage that none of an origin's records got past, and the stage that rejected the last of them.

    Records that a filter drops are not rejected. So one bad line beside many that do not match is no cause.
    """
    reached, blamed = {origin}, dict[str, str]()
    for stage in stages:
        lanes = [lane for lane in stage.inputs if lane.stage in reached and lane.name != EVENTS]
        if not lanes and stage.name != origin:
            continue
        reached.add(stage.name)
        entered = tally.entered[stage.name]
        causes = [blamed[lane.stage] for lane in lanes if lane.carries_data and lane.stage in blamed]
        if causes and (len(causes) == len(lanes) or not entered):
            blamed[stage.name] = causes[0]
        elif entered and tally.failed[stage.name] >= entered:
            blamed[stage.name] = stage.name
    return blamed
