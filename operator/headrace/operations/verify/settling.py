"""Tells a difference from a change that is on its way.

A row that differs is looked at again until it is the same, changes on both sides wherever it differs,
or the Job has published all that was there at the first look. Where the Job's position is unknown, it is
given time for as long as it delivers. What is still in doubt then is unsettled, and is never called equal.
"""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from headrace.operations.verify.comparison import Comparison
from headrace.operations.verify.progress import CatchUp, Progress
from headrace.operations.verify.replicas import Replica
from headrace.operations.verify.results import Keys, TableResult
from headrace.operations.verify.suspects import Difference, Group, Suspects
from headrace.stages.database.comparing import CannotJudgeError
from headrace.stages.database.read.source import TableSource

_MOST_KEYS = 100
_PAUSE_SECONDS = 0.5
_WAIT_SECONDS = 60
_BEHIND = (
    "the Job may not have delivered the unsettled rows yet. Verify again when it has, "
    "or give --state and a --wait that it can catch up in"
)

Fate = Difference | Literal["unsettled", "in_flight"]


@dataclass(frozen=True)
class Evidence:
    job: CatchUp
    # Whether it deletes the rows that the source has deleted.
    sees_deletes: bool
    # Whether the source has told which rows are recent.
    knows_recent: bool
    may_have_deleted: bool
    # A running Job has had the time that it needs to deliver a change, and has not said that it is behind.
    had_time: bool = False
    # Whether each table has changed since the first look.
    source_changed: bool = False
    target_changed: bool = False


def fate(group: Group, evidence: Evidence, *, has_recent_rows: bool) -> Fate:
    job = evidence.job
    waits_for_tick = job.is_on_time and not (job.is_running or job.has_caught_up)
    if group.source_moved:
        return "in_flight" if waits_for_tick else "unsettled"
    if job.has_caught_up:
        return group.difference
    if group.is_new and (job.is_running or job.is_scheduled or evidence.source_changed):
        return "in_flight" if waits_for_tick else "unsettled"
    is_delivering = job.is_running and evidence.had_time and evidence.target_changed
    is_behind = (job.is_running and not evidence.had_time) or (evidence.source_changed and not is_delivering)
    if not (is_behind or job.is_scheduled):
        return group.difference
    if group.is_recent:
        return "unsettled"
    if group.is_in_source:
        return group.difference if evidence.knows_recent else "unsettled"
    # A deleted row leaves nothing that tells when it went.
    may_be_deleted = is_behind or has_recent_rows or evidence.may_have_deleted
    return "unsettled" if evidence.sees_deletes and may_be_deleted else group.difference


def judge(
    replica: Replica, comparison: Comparison, progress: Progress, suspects: Suspects, wait: float | None
) -> TableResult:
    """Without `wait`, only a Job that is running is waited for."""
    with comparison.tables() as (source, target):
        first = comparison.look(source, target, suspects)
        rows, rows_read = comparison.rows, comparison.rows_read
        if suspects.has_repeated_keys:
            raise CannotJudgeError("several source rows have the same key, so the one that came last counts")
        evidence = (
            _evidence(replica, comparison, progress, suspects, source, target) if suspects.count else None
        )
    fates: dict[Group, Fate] = {}
    if evidence:
        evidence = _watch(comparison, progress, suspects, evidence, wait)
        if suspects.count and not evidence.job.has_caught_up:
            with comparison.tables() as tables:
                last = comparison.look(*tables, suspects)
            evidence = replace(
                evidence, source_changed=last[0] != first[0], target_changed=last[1] != first[1]
            )
        groups = suspects.groups()
        has_recent_rows = any(each.is_recent or each.is_new for each in groups)
        fates = {each: fate(each, evidence, has_recent_rows=has_recent_rows) for each in groups}
    return _result(replica, comparison, suspects, fates).but(rows=rows, rows_read=rows_read)


def _evidence(
    replica: Replica,
    comparison: Comparison,
    progress: Progress,
    suspects: Suspects,
    source: TableSource,
    target: TableSource | None,
) -> Evidence:
    """In the snapshot of the first look. It also marks the suspects that are new or recent."""
    progress.note_first_look()
    located = target and comparison.locate(source, target, suspects)
    among = located[0] if located else "TRUE"
    delivered = f"({among}) IS NOT TRUE" if located and comparison.keeps_all_rows else None
    recent = replica.source.recently_written(source, delivered, progress.run_began)
    if (bookmark := progress.bookmark) and bookmark.replication_key == replica.entry.replication_key:
        comparison.mark(source, f"{among} AND {source.within(above=bookmark.bookmark)}", "is_new", suspects)
        # From the floor on, a row may have been committed after the pass that went beyond it.
        late = f"{source.within(at_least=bookmark.floor)} OR {source.lacks_key(None)}"
        recent = f"{recent or 'TRUE'} AND ({late})"
    if recent:
        comparison.mark(source, f"{among} AND {recent}", "is_recent", suspects)
    return Evidence(
        progress.catch_up(),
        sees_deletes=replica.entry.method != "Incremental",
        knows_recent=bool(recent),
        may_have_deleted=replica.source.may_have_deleted(source, progress.run_began),
    )


def _watch(
    comparison: Comparison, progress: Progress, suspects: Suspects, evidence: Evidence, wait: float | None
) -> Evidence:
    began = delivered_at = time.monotonic()
    limit = _WAIT_SECONDS + progress.patience if wait is None else wait
    pause, checksum = _PAUSE_SECONDS, suspects.target_checksum
    while True:
        time.sleep(pause)
        # Asked before the look, which then sees all that the Job had published.
        job, now = progress.catch_up(), time.monotonic()
        with comparison.tables() as tables:
            comparison.look_again(*tables, suspects)
        # The databases are left alone for at least half of the time.
        pause = max(_PAUSE_SECONDS, time.monotonic() - now)
        if checksum != (checksum := suspects.target_checksum):
            delivered_at = now
        had_time = job.has_caught_up is None and now - delivered_at >= progress.patience
        groups = suspects.groups()
        awaited = any(each.source_moved or (each.is_new and not job.has_caught_up) for each in groups)
        will_deliver = job.is_running or wait is not None
        is_decided = job.has_caught_up or (had_time and job.is_running)
        if not groups or not will_deliver or (is_decided and not awaited) or now - began >= limit:
            return replace(evidence, job=job, had_time=had_time)


def _result(
    replica: Replica, comparison: Comparison, suspects: Suspects, fates: Mapping[Group, Fate]
) -> TableResult:
    found: defaultdict[Fate, Keys] = defaultdict(Keys)
    counts = suspects.groups() if fates else {}
    for name in set(fates.values()):
        groups = [group for group, each in fates.items() if each == name]
        keys = suspects.keys(groups, _MOST_KEYS)
        shown = [comparison.shown(key, is_in_source=is_in_source) for key, is_in_source in keys]
        found[name] = Keys(count=sum(counts[group] for group in groups), keys=shown)
    in_flight = suspects.hot + found.pop("in_flight", Keys()).count
    doubts = []
    if "unsettled" in found:
        if names := ", ".join(f"'{comparison.fields[place]}'" for place in suspects.never_same()):
            doubts.append(f"in rows that change in both tables, {names} stayed different at each look")
        doubts.append(_BEHIND)
    if names := ", ".join(f"'{name}'" for name in comparison.uncompared):
        doubts.append(f"all columns were compared but {names}, which depend on the time, the run or chance")
    doubts += comparison.skipped.values()
    notes = [] if comparison.has_target or not found else ["the target table does not exist"]
    if "extra" in found and replica.entry.method == "Incremental":
        notes.append("the method Incremental does not see deletes")
    if names := ", ".join(f"'{name}'" for name in comparison.exposed):
        notes.append(
            f"the target has values of {names}, which the Pipeline leaves out. Drop them there. "
            "A repair drops only columns that Headrace has written"
        )
    differs = comparison.exposed or found.keys() - {"unsettled"}
    return TableResult(
        source=replica.name,
        target=str(replica.placement),
        destination=replica.path[-1].name,
        verdict="Different" if differs else "CannotJudge" if doubts else "Equal",
        reason="; ".join([*notes, *doubts]) or None,
        compared_by="Checksums" if comparison.hashed else "Rows",
        in_flight=in_flight,
        missing=found["missing"],
        extra=found["extra"],
        different=found["different"],
        unsettled=found["unsettled"],
    )
