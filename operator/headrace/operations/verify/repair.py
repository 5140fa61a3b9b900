"""Loads anew the tables that differ, as `headrace reset --table` does, and verifies again."""

import asyncio
import tempfile
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from headrace.api.model import Json
from headrace.api.plan import Plan
from headrace.api.resource import Key
from headrace.backends.embedded.database import Database
from headrace.backends.embedded.foreground import Request, UnmaskingError, run_in_foreground
from headrace.backends.embedded.state import exclusively, is_up
from headrace.control.ports import StoreError
from headrace.operations.answer import CommandError
from headrace.operations.client import Where, open_client
from headrace.operations.edits import new_token
from headrace.operations.requests import reset_tables
from headrace.operations.verify.job import (
    appending_again,
    keeping_deleted_rows,
    plan_of,
    state_folder,
    verify,
)
from headrace.operations.verify.progress import StoredState
from headrace.operations.verify.results import Repair, Verification
from headrace.plugin.config import DestinationConfig, OriginConfig
from headrace.stages.database.read_options import DatabaseRead
from headrace.stages.database.write_options import DatabaseWrite
from headrace.stages.registry import config_of

_WAIT_SECONDS = 60
_POLL_SECONDS = 0.25


def repair(request: Request, state: Path | None, found: Verification, wait: float | None) -> Verification:
    """Unsettled rows alone are the Job's to deliver, and no reason for a load."""
    tables = list(dict.fromkeys(each.source for each in found.tables if each.verdict == "Different"))
    if not tables:
        return found
    folder = state and state_folder(state)
    job, run = request.job.name, StoredState(request.job, folder).finished_run()
    kept, repeated = keeping_deleted_rows(request, run, tables), appending_again(request, run, tables)
    refusals = [_would_erase(job, kept)] if kept else []
    refusal = "\n".join([*refusals, _would_repeat(job, repeated)] if repeated else refusals)
    if not (tables := [name for name in tables if name not in kept | repeated]):
        return found.but(repair=Repair(tables=list(kept | repeated), done=False, message=refusal))
    if folder and _has_job(request, folder):
        problem = _ask_operator(request, folder, tables, _WAIT_SECONDS if wait is None else wait)
    else:
        problem = _run(request, folder, tables)
    if problem:
        return found.but(repair=Repair(tables=tables, done=False, message=f"{problem}\n{refusal}".strip()))
    before = [each for each in found.tables if each.verdict == "Different" and each.source in tables]
    done = Repair(tables=tables, done=True, message=refusal, found=before)
    return verify(request, state, wait).but(repair=done)


def _would_erase(job: str, targets: Mapping[str, str]) -> str:
    return (
        f"a new load would erase the rows that are marked as deleted in {', '.join(targets.values())}, and "
        f"no source has them. If they may go, {_by_hand(job, targets)}"
    )


def _would_repeat(job: str, destinations: Mapping[str, str]) -> str:
    stages = ", ".join(f"'{name}'" for name in sorted(set(destinations.values())))
    return (
        f"a new load would repeat the rows of {', '.join(destinations)} in the output of {stages}. "
        f"Move those rows out of it, and {_by_hand(job, destinations)}"
    )


def _by_hand(job: str, tables: Collection[str]) -> str:
    reset, run = (" ".join(f"{option} {name}" for name in tables) for option in ("--table", "--reset-table"))
    return f"run `headrace reset {job} {reset}`, or `headrace run` with {run}"


def _has_job(request: Request, folder: Path) -> bool:
    """Only `headrace up` stores Jobs."""
    with closing(Database(folder)) as database:
        return database.get(Key("Job", request.job.metadata.namespace, request.job.name)) is not None


def _ask_operator(request: Request, folder: Path, tables: Sequence[str], wait: float) -> str | None:
    job = request.job

    async def ask() -> Json:
        async with open_client(Where(folder, job.metadata.namespace)) as target:
            return (await reset_tables(target, job.name, tables)).data

    try:
        tokens = dict.fromkeys(tables, asyncio.run(ask())["request"])
    except CommandError as error:
        return str(error)
    stored, deadline = StoredState(job, folder), time.monotonic() + wait
    is_continuous = plan_of(request).continuous
    while is_up(folder) and time.monotonic() < deadline:
        specs = stored.specs()
        has_tokens = (
            each.state.delivery and tokens.items() <= each.state.delivery.reset_tables.items()
            for each in specs
        )
        if any(has_tokens) and (is_continuous or stored.finished_run()):
            return None
        time.sleep(_POLL_SECONDS)
    return f"the Job '{job.name}' is to load them anew under `headrace up`. Verify again when it has"


def _run(request: Request, folder: Path | None, tables: Sequence[str]) -> str | None:
    job, plan = request.job, plan_of(request)
    if folder is None and not _needs_no_offsets(plan):
        options = " ".join(f"--table {name}" for name in tables)
        return (
            f"it needs the Job's offsets. Give --state, or in a cluster: headrace reset {job.name} {options}"
        )
    if _until_caught_up(plan).continuous:
        options = " ".join(f"--reset-table {name}" for name in tables)
        return f"an origin of this Pipeline never ends. Start `headrace run` with {options}"
    tokens = job.spec.reset_tables | dict.fromkeys(tables, new_token())
    request = replace(
        request,
        job=job.but(spec=job.spec.but(reset_tables=tokens)),
        ephemeral=folder is None,
        adjust=_until_caught_up if plan.continuous else None,
    )
    if folder and is_up(folder):
        return f"a run is using {folder}. Stop it, repair, and start it again"
    try:
        with ExitStack() as stack:
            folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")))
            stack.enter_context(exclusively(folder))
            report = run_in_foreground(request, folder, threading.Event()).report
    except (StoreError, UnmaskingError) as error:
        return str(error)
    return None if report.outcome == "Succeeded" else f"the run failed: {report.message}"


def _needs_no_offsets(plan: Plan) -> bool:
    """Whether a run from the start would only replace tables, and deliver nothing twice."""
    configs = [config_of(stage) for stage in plan.stages]
    return all(
        isinstance(each, DatabaseRead) and all(entry.method == "FullTable" for entry in each.entries())
        for each in configs
        if isinstance(each, OriginConfig)
    ) and all(
        isinstance(each, DatabaseWrite) and each.mode != "Append"
        for each in configs
        if isinstance(each, DestinationConfig)
    )


def _until_caught_up(plan: Plan) -> Plan:
    stages = [
        stage.but(config=stage.config | {"follow": False})
        if isinstance(config_of(stage), DatabaseRead)
        else stage
        for stage in plan.stages
    ]
    origins = (config for config in map(config_of, stages) if isinstance(config, OriginConfig))
    return plan.but(stages=stages, continuous=any(each.continuous() for each in origins))
