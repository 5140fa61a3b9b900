"""Narrows a namespace to the Jobs that have a bearing on one Job's change, so that few need tracing."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

from headrace.analysis.discovery import Flow, Footprint, discover, job_id, job_names
from headrace.analysis.impact.comparison import meets_earlier_data
from headrace.analysis.lineage import Deployment


def neighbourhood(name: str, before: Mapping[str, Deployment], moves: Mapping[str, Deployment]) -> set[str]:
    """`moves` has the Jobs that would change or start, as they would then be."""
    footprints = {key: each.footprint for key, each in before.items()}
    rewired = set()
    for key, each in moves.items():
        old, new = footprints.setdefault(key, each.footprint).accesses, each.footprint.accesses
        if old != new:
            footprints[key] = replace(each.footprint, accesses=tuple(dict.fromkeys(old + new)))
            rewired.add(key)
    flow = _connected(tuple(each for _, each in sorted(footprints.items())))

    def along(direction: Callable[..., list[str]], names: Iterable[str]) -> set[str]:
        return set(job_names(direction(*map(job_id, names))))

    # One that reads elsewhere may get around a mask in the Job that it read before.
    follows_writer = (
        name in moves and along(flow.upstream, [name]) & moves.keys() and meets_earlier_data(moves[name])
    )
    if not along(flow.downstream, [name]) and name not in rewired and not follows_writer:
        return {name}
    near = {name} | along(flow.upstream, [name])
    near |= along(flow.downstream, near & moves.keys())
    # Whether a dataset loses its writer depends on who else writes it.
    return near | along(flow.upstream, near) if near & rewired else near


@lru_cache(maxsize=8)
def _connected(footprints: tuple[Footprint, ...]) -> Flow:
    """The Jobs that take up one new version all ask about the same graph."""
    return discover(footprints)
