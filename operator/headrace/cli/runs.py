"""How `headrace history` shows a Job's runs."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from headrace.api.wording import timestamp
from headrace.cli.output import Table, table_lines
from headrace.operations.answer import Answer

if TYPE_CHECKING:
    from headrace.api.commit import Commit
    from headrace.api.history import RunRecord
    from headrace.api.model import Json

_HEADINGS = ("RUN", "TRIGGER", "PHASE", "VERSION", "STARTED", "FINISHED", "IN", "OUT", "ERRORS", "MESSAGE")


def runs_table(job: str, runs: Sequence["RunRecord"]) -> Table:
    rows = []
    for run in runs:
        times, counts = map(_time, (run.started_at, run.finished_at)), run.records.dump().values()
        name = run.id if run.job == job else run.key
        rows.append(_cells(name, run.trigger, run.phase, run.version, *times, *counts, run.message))
    text = "" if rows else f"the Job '{job}' has not run"
    return Table(list(map(_data, runs)), text, headings=_HEADINGS, rows=rows)


def run_details(run: "RunRecord") -> Answer:
    return Answer(_data(run), "\n".join(line.replace("\n", " ") for line in _lines(run)))


def _data(run: "RunRecord") -> dict[str, "Json"]:
    """The commit and the parameters are those of its last version."""
    data = run.dump()
    del data["lastEpoch"]
    for version in data["versions"]:
        del version["epoch"]
    load = data.pop("load", {})
    last = data["versions"][-1] if run.versions else {}
    return data | {
        **{
            name: last[name]
            for name in ("digest", "image", "commit", "jobCommit", "parameters")
            if name in last
        },
        "datasets": load.get("datasets", []),
        "files": load.get("files", []),
        "bookmarks": [
            {"from": None} | {name: value for name, value in each.items() if name != "epochs"}
            for each in load.get("bookmarks", [])
        ],
        "bookmarksLeftOut": load.get("bookmarksLeftOut", 0),
        "complete": _is_complete(run),
    }


def _is_complete(run: "RunRecord") -> bool:
    """Whether the datasets account for all of its records."""
    datasets = run.load.datasets if run.load else []
    sums = [
        sum(each.records for each in datasets if each.action == it) for it in ("Read", "Written", "Refused")
    ]
    return sums == list(run.records.dump().values())


def _lines(run: "RunRecord") -> Iterator[str]:
    records = run.records
    facts = [
        ("Run", run.id),
        ("Job", run.job),
        ("Phase", f"{run.phase}: {run.message}" if run.message else run.phase),
        ("Trigger", run.trigger),
        ("Date", run.date),
        ("Started", _time(run.started_at)),
        ("Finished", _time(run.finished_at)),
        *([] if run.versions else [("Version", run.version)]),
    ]
    for each in run.versions:
        parameters = " ".join(f"{name}={json.dumps(value)}" for name, value in each.parameters.items())
        facts += [
            ("Version", each.version),
            ("Image", each.image),
            ("Commit", _commit(each.commit)),
            ("Job commit", _commit(each.job_commit) if each.job_commit != each.commit else None),
            ("Parameters", parameters),
        ]
    if not any(each.image for each in run.versions):
        facts.append(("Records", f"{records.in_} in, {records.out} out, {records.errors} errors"))
    yield from (f"{name + ':':<12}{value}" for name, value in facts if value)
    if not _is_complete(run):
        yield "Its details are incomplete: an earlier release ran it, or they could not be stored."
    if run.load is None:
        return
    counts = [(x.stage, x.action, x.table, x.target, x.records) for x in run.load.datasets]
    yield from _section(("STAGE", "ACTION", "TABLE", "TARGET", "RECORDS"), counts)
    ranges = [(x.stage, x.name, x.field, x.from_, x.to) for x in run.load.bookmarks]
    yield from _section(("STAGE", "BOOKMARK", "FIELD", "FROM", "TO"), ranges)
    if run.load.bookmarks_left_out:
        yield f"and at least {run.load.bookmarks_left_out:,} more"
    for files in run.load.files:
        yield from ("", f"Files {files.action.lower()} by '{files.stage}':", *(f"  {x}" for x in files.paths))
        if files.left_out:
            yield f"  and {files.left_out:,} more"


def _section(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    return ["", *table_lines(headings, [_cells(*row) for row in rows])] if rows else []


def _commit(commit: "Commit | None") -> str | None:
    return f"{commit.short} {commit.subject} ({commit.author})" if commit else None


def _time(moment: datetime | None) -> str | None:
    return timestamp(moment) if moment else None


def _cells(*values: object) -> list[object]:
    return ["-" if value is None else value for value in values]
