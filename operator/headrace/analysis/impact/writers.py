"""Finds the datasets that a Job reads, and that no Job would write any more."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from headrace.analysis.discovery import Access, Footprint, discover, task_datasets
from headrace.analysis.impact.findings import Affected, Finding, change_name, for_whom
from headrace.analysis.lineage import Deployment, Feed, feeds_in

# A System, and one who writes it.
_Supply = tuple[str, Access]


def lost_writers(before: Mapping[str, Deployment], after: Mapping[str, Deployment]) -> Iterator[Finding]:
    # The readers are those of afterwards in both, so that one who moves along with its writer loses nothing.
    earlier, later = _supplies(before, after), _supplies(after, after)
    readers: dict[tuple[str, str], dict[Affected, None]] = {}
    for reader, supplies in earlier.items():
        for system, writer in supplies:
            if writer.job != reader.job and not _is_kept_up(system, writer, supplies, later.get(reader, [])):
                pattern = reader.dataset.pattern
                how = f"reads {pattern} there" if pattern else "reads it"
                victim = Affected(
                    job=reader.job,
                    stage=reader.stage or "",
                    how=how + for_whom(_users(reader, after[reader.job])),
                )
                readers.setdefault((writer.job, system), {})[victim] = None
    for (job, system), victims in sorted(readers.items()):
        what = "no longer writes what is read from" if job in after else "is deleted, and no other Job writes"
        yield Finding(
            severity="Breaking",
            code="WriterLost",
            job=job,
            message=f"{job} {what} {system}",
            dataset=system,
            affected=list(victims),
            name=change_name(before[job].subject, "stop", system.rpartition("://")[2]),
        )


def _users(reader: Access, deployment: Deployment) -> list[str]:
    """The parts of a task that read the dataset."""
    task = deployment.job.spec.task
    reads = (
        x for x in (task.reads if task else ()) if reader.dataset in task_datasets(x, deployment.connections)
    )
    return sorted({name for each in reads for name in each.used_by})


def _is_kept_up(system: str, writer: Access, earlier: list[_Supply], later: list[_Supply]) -> bool:
    """By another writer of the System, or by a new System that the reader also reaches."""
    known = {each for each, _ in earlier}
    return any(
        (other == system or other not in known) and (writer.errors_only or not heir.errors_only)
        for other, heir in later
    )


def _supplies(
    writers: Mapping[str, Deployment], readers: Mapping[str, Deployment]
) -> dict[Access, list[_Supply]]:
    footprints = [
        replace(
            (readers.get(job) or writers[job]).footprint,
            accesses=(*_accesses(writers.get(job), writes=True), *_accesses(readers.get(job), writes=False)),
        )
        for job in {*writers, *readers}
    ]
    supplies: dict[Access, list[_Supply]] = {}
    for feed in _feeds(footprints):
        supplies.setdefault(feed.reader, []).extend((feed.system, each) for each in feed.writers)
    return supplies


def _feeds(footprints: list[Footprint]) -> Iterable[Feed]:
    return feeds_in(discover(sorted(footprints, key=lambda each: each.job)))


def _accesses(deployment: Deployment | None, *, writes: bool) -> list[Access]:
    return [each for each in deployment.footprint.accesses if each.writes == writes] if deployment else []
