"""What an import tells its user: as data for `-o json`, and the same as lines of text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from headrace.api.model import Json
from headrace.importers.checking import Outcome
from headrace.importers.draft import Note
from headrace.importers.output import SECRETS_FILE, connections_of

WHOLE, FAILED, WITH_GAPS = 0, 1, 3
_STATES = {"Whole": "whole", "Gaps": "with gaps", "Failed": "not imported"}


def exit_code(outcomes: Sequence[Outcome]) -> int:
    states = {each.state for each in outcomes}
    return FAILED if states <= {"Failed"} else WHOLE if states == {"Whole"} else WITH_GAPS


def report(outcomes: Sequence[Outcome], skipped: Sequence[Note], written: Sequence[str]) -> Json:
    return {
        "sources": [
            {
                "name": each.source.name,
                "state": each.state,
                "failure": each.failure,
                "pipelines": [pipeline.name for pipeline in each.source.pipelines],
                "jobs": [job.name for job in each.source.jobs],
                "connections": [connection.name for connection in each.connections],
                "gaps": list(map(asdict, each.gaps)),
                "notes": list(map(asdict, each.notes)),
            }
            for each in outcomes
        ],
        "skipped": list(map(asdict, skipped)),
        "secrets": [
            {
                "name": connection.name,
                "key": key,
                "origin": each.origin,
                "known": each.value is not None,
                "written": each.value is not None and SECRETS_FILE in written,
            }
            for connection in connections_of(outcomes)
            for key, each in connection.secrets.items()
        ],
        "files": list(written),
        "coverage": coverage(outcomes),
    }


def coverage(outcomes: Sequence[Outcome]) -> Json:
    totals: Counter[str] = Counter(sources=len(outcomes))
    translated: Counter[str] = Counter(sources=sum(each.state == "Whole" for each in outcomes))
    for outcome in outcomes:
        gaps = {each.place for each in outcome.gaps}
        for part, number in outcome.source.parts.items():
            totals[part.measure] += number
            translated[part.measure] += number * (part.is_translated and gaps.isdisjoint(part.stages))
    return {measure: {"translated": translated[measure], "total": total} for measure, total in totals.items()}


def report_lines(data: Json) -> Iterator[str]:
    for source in data["sources"]:
        made = ", ".join(source["pipelines"] or source["jobs"]) or source["failure"]
        yield ": ".join(filter(None, [source["name"], _STATES[source["state"]], made]))
        for kind in ("gap", "note"):
            yield from (f"  {kind}: {each['place']}: {each['message']}" for each in source[f"{kind}s"])
    yield from (f"{each['place']}: skipped: {each['message']}" for each in data["skipped"])
    if data["secrets"]:
        yield "Secret keys that the Connections need:"
        yield from (f"  {each['name']}/{each['key']}: {_whence(each)}" for each in data["secrets"])
    states = Counter(source["state"] for source in data["sources"])
    counts = ", ".join(f"{states[state]} {words}" for state, words in _STATES.items() if states[state])
    yield f"{counts or 'Nothing to import'}. Files written: {len(data['files'])}."


def _whence(secret: Json) -> str:
    if secret["known"]:
        return (
            f"in {SECRETS_FILE}; keep it out of git"
            if secret["written"]
            else "--write-secrets would write it"
        )
    return f"create it{' from ' + secret['origin'] if secret['origin'] else ''}"
