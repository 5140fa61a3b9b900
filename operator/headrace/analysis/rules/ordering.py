"""Rules for the order in which the Jobs of a namespace run."""

from collections.abc import Iterator, Mapping

import networkx as nx

from headrace.analysis.discovery import Flow
from headrace.analysis.issues import issue, listed
from headrace.api.job import Job
from headrace.api.pipeline import Issue


def check_unfollowed_writers(jobs: Mapping[str, Job], flow: Flow) -> Iterator[tuple[str, Issue]]:
    """Each scheduled Job that relies on the clock to come after the Job whose output it reads.

    The flow has no continuous Job, since that has no success to follow.
    """
    follows: nx.DiGraph[str] = nx.DiGraph()
    follows.add_nodes_from(jobs)
    follows.add_edges_from((name, each) for name, job in jobs.items() for each in job.spec.after)
    read: dict[str, dict[str, str]] = {}
    for system, readers in flow.readers.items():
        # A Job that runs only once gives no success to follow each night.
        writers = [
            each.job
            for each in flow.writers.get(system, ())
            if not each.errors_only and _recurs(each.job, jobs, follows)
        ]
        for reader in (each.job for each in readers if jobs[each.job].spec.schedule):
            for writer in writers:
                read.setdefault(reader, {}).setdefault(writer, system)
    for reader, systems in read.items():
        # One that comes after the reader feeds its next run, on purpose.
        ordered = {reader, *nx.descendants(follows, reader), *nx.ancestors(follows, reader)}
        missing = sorted(each for each in systems if each not in ordered and reader not in read.get(each, ()))
        if missing:
            message = (
                f"it reads {systems[missing[0]]}, which the Job '{missing[0]}' writes, but does not follow "
                "that Job. If that is late or fails, this one runs on old data. "
                f"Add {listed(missing)} to after"
            )
            yield reader, issue("WriterNotFollowed", ("spec", "schedule"), message, "Warning")


def _recurs(name: str, jobs: Mapping[str, Job], follows: "nx.DiGraph[str]") -> bool:
    return bool(jobs[name].spec.schedule) or any(
        each in jobs and jobs[each].spec.schedule for each in nx.descendants(follows, name)
    )
