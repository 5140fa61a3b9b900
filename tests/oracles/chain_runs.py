"""Runs a chain of Jobs in the engine, and says what harm an edit did to it.

The judge knows nothing of what an edit was meant to do. It looks at what the edited Job wrote. If that has
the same rows, and the same values in all that the readers name, the readers must give the same records.
Otherwise the edit chose rows or values on purpose, and the readers must take every row that was written.
In both cases no reader may fail, reject a record, or lose a column that it names or makes, and no Job may
show a canary that was hidden.
"""

import json
import re
import shutil
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from unittest.mock import patch

from headrace.analysis.issues import InvalidError
from headrace.api.kinds import parse
from headrace.backends.embedded.foreground import Request, UnmaskingError, run_in_foreground
from headrace.sql import sandbox
from tests.oracles.chains import delivery, manifests
from tests.oracles.deployment import write_records

_CONNECTIONS = []


@contextmanager
def _reused_connections():
    """To start DuckDB is a third of so small a run. No two stages of one run share a connection."""
    connect, free = sandbox.connect, list(_CONNECTIONS)

    def reuse(*_, **__):
        if free:
            return free.pop()
        _CONNECTIONS.append(connection := connect())
        return connection

    with sandbox.parser() as parser:
        type_ = type(parser)
    close = type_.close
    with (
        patch.object(sandbox, "connect", reuse),
        patch.object(type_, "close", lambda each: None if each in _CONNECTIONS else close(each)),
    ):
        yield


@dataclass
class Outcome:
    """Of one run of one Job."""

    failure: str | None = None
    read: int = 0
    rejected: int = 0
    # All that its output holds afterwards, and how many of those rows this run wrote.
    rows: list[dict] = field(default_factory=list)
    written: int = 0
    # Its output, its error records and its messages.
    shown: str = ""


class Lake:
    """A volume, and the state of the Jobs that work on it."""

    def __init__(self, folder):
        self.folder, self._files = folder, folder / "volumes/lake"

    def copy(self, name):
        shutil.rmtree(self.folder.with_name(name), ignore_errors=True)
        return Lake(shutil.copytree(self.folder, self.folder.with_name(name)))

    def deliver(self, day):
        for name, records in delivery(day).items():
            write_records(self._files / f"in/{name}/{day}.jsonl", records)

    def run(self, job):
        connection, pipeline, resource = map(parse, manifests([job]))
        request = Request(resource, pipeline.spec, {"lake": connection.spec}, {}, self._files.parent)
        earlier = self._texts(f"seen/{job.name}{job.moved}")
        try:
            with _reused_connections():
                done = run_in_foreground(request, self.folder / "state", threading.Event())
        except (InvalidError, UnmaskingError) as error:
            return Outcome(failure=str(error))
        texts, report = self._texts(f"seen/{job.name}{job.moved}"), done.report
        return Outcome(
            failure=None if report.outcome == "Succeeded" else f"{report.reason}: {report.message}",
            read=done.records.in_,
            rejected=done.records.errors,
            rows=[json.loads(line) for text in texts.values() for line in text.splitlines()],
            written=sum(text.count("\n") for name, text in texts.items() if name not in earlier),
            shown=str([texts, self._texts(f"rejects/{job.name}"), report.message, done.warnings]).lower(),
        )

    def _texts(self, folder):
        return {each.name: each.read_text() for each in (self._files / folder).glob("[!.]*.jsonl")}


@dataclass
class Night:
    """One delivery, and a run of each Job."""

    # The lake as each Job found it, so that an edit need not run the Jobs before it again.
    lakes: list[Lake]
    outcomes: list[Outcome]


def old_side(chain, folder):
    """Its first night and its second. None unless both run cleanly."""
    lake, nights = Lake(folder / "old"), []
    (lake.folder / "state").mkdir(parents=True)
    for day in range(2):
        lake.deliver(day)
        nights.append(Night([], []))
        for job in chain:
            nights[-1].lakes.append(lake.copy(f"{day}-{job.name}"))
            nights[-1].outcomes.append(outcome := lake.run(job))
            if outcome.failure or outcome.rejected or not outcome.rows:
                return None
    return nights


class EditFailsError(Exception):
    """The edited Job itself does not run, so nothing reaches its readers."""


def harm(chain, nights, edit, stalled=()):
    """The first harm that the edit does: on an empty lake, and then on top of what the old side wrote."""
    touched = None
    for night, when in zip(nights, ("from scratch", "on top of the old side"), strict=True):
        lake, old, new = night.lakes[edit.at].copy("new"), night.outcomes, night.outcomes[: edit.at]
        for at, job in list(enumerate(edit.chain))[edit.at :]:
            if touched and job.name in stalled:
                break
            new.append(lake.run(job))
            if found := _leak(chain, old[at], new[at]):
                return f"{when}, {job.name} {found}"
            if at == edit.at:
                if new[at].failure or new[at].rejected:
                    if touched:
                        break
                    raise EditFailsError(new[at].failure)
                touched = touched or _Touched.between(old[at], new[at], edit)
            elif found := _loss(edit, touched, old[: at + 1], new):
                return f"{when}, {job.name} {found}"
            if not new[at].rows:
                break
    return None


def _leak(chain, old, new):
    hidden = sorted(canary for job in chain for canary in job.hides if canary)
    return next((f"shows {each}" for each in hidden if each in new.shown and each not in old.shown), None)


@dataclass
class _Touched:
    """What the edited Job writes otherwise than it did."""

    gone: set[str]
    changed: set[str]
    added: set[str]
    has_other_rows: bool

    @classmethod
    def between(cls, old, new, edit):
        before, after = _columns(_plain(old.rows)), _columns(_plain(new.rows, edit.renames))
        changed = {name for name in before.keys() & after.keys() if before[name] != after[name]}
        return cls(
            before.keys() - after.keys(),
            changed,
            after.keys() - before.keys(),
            len(old.rows) != len(new.rows),
        )


def _loss(edit, touched, old, new):
    """Of the last Job that has run."""
    job, was, now = edit.chain[len(new) - 1], old[-1], new[-1]
    if now.failure or now.rejected:
        return f"fails with {now.failure}" if now.failure else f"rejects {now.rejected} records"
    if unread := (_due(job, new[-2]) - now.read) - (_due(job, old[-2]) - was.read):
        return f"reads {abs(unread)} rows {'fewer' if unread > 0 else 'more'} than were written for it"
    readers = edit.chain[edit.at + 1 : len(new)]
    names = _named(readers, edit.renames)
    before, after = _plain(was.rows), _plain(now.rows, edit.renames)
    # To pass a column on is not to use it. Its members may be passed on as columns of their own.
    passed_on = {
        name
        for name in _columns(before)
        if name not in names and _is_part(name, touched.gone | touched.changed)
    }
    # A reader may carry on, under any name, the NULL that a new mask is meant to give.
    if edit.keeps_rows and touched.gone:
        return f"gives {len(after)} rows, not {len(before)}" if len(after) < len(before) else None
    if after and (lost := _columns(before).keys() - _columns(after).keys() - passed_on):
        return f"loses the columns {sorted(lost)}"
    # Handed other rows: by a filter, or by another mode.
    if touched.has_other_rows or _handed(old[edit.at]) != _handed(new[edit.at]):
        return None
    compares_all = any(each["type"] == "dedupe" and not each["config"] for x in readers for each in x.stages)
    if any(_is_part(name, touched.changed) for name in names) or (
        compares_all and touched.changed | touched.added
    ):
        return (
            f"gives {len(after)} rows, not {len(before)}"
            if edit.keeps_rows and len(after) < len(before)
            else None
        )
    compared = sorted(_columns(before).keys() - passed_on)
    expected, actual = (Counter(tuple(map(row.get, compared)) for row in rows) for rows in (before, after))
    if expected != actual:
        return f"gives {list(actual - expected)[:2]} in place of {list(expected - actual)[:2]} for {compared}"
    return None


def _due(job, writer):
    return {"All": len(writer.rows), "New": writer.written, None: 0}[job.source.get("read")]


def _handed(outcome):
    return len(outcome.rows), outcome.written


def _named(jobs, renames):
    text = json.dumps([[job.target, *(each["config"] for each in job.stages)] for job in jobs])
    return {_old_name(word, renames) for word in re.findall(r"\w+", text)}


def _is_part(name, columns):
    return any(name == each or name.startswith(f"{each}_") for each in columns)


def _old_name(name, renames):
    first, joint, rest = name.lower().partition("_")
    return renames.get(first, first) + joint + rest


def _plain(rows, renames=None):
    return [
        {
            _old_name(name, renames or {}): repr(_meaning(value))
            for name, value in row.items()
            if value is not None
        }
        for row in rows
    ]


def _columns(rows):
    columns = {}
    for row in rows:
        for name, value in row.items():
            columns.setdefault(name, Counter())[value] += 1
    return columns


def _meaning(value):
    """The same for 9, 9.0 and "9", for each spelling of a time, and for a list and its JSON text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return _meaning(json.loads(value))
        with suppress(ValueError):
            time = datetime.fromisoformat(value)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if isinstance(value, dict):
        return sorted((name, _meaning(each)) for name, each in value.items() if each is not None)
    if isinstance(value, list):
        return list(map(_meaning, value))
    return round(float(value), 6) if isinstance(value, int | float) else value
