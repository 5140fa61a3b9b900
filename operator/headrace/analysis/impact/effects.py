"""What a change does to each Job: whether it starts, restarts, stays or stalls."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from headrace.analysis.compile import check_job, compile_plan, restart_hash
from headrace.analysis.impact.findings import Finding
from headrace.analysis.impact.namespace import Namespace
from headrace.analysis.issues import InvalidError, errors_in
from headrace.analysis.lineage import Deployment
from headrace.analysis.parameters import SOME_RUN
from headrace.analysis.tasks import check_task, task_restart_hash
from headrace.api.checkpoint import Checkpoint, CheckpointSpec, EngineState, Reset, Run, Stamped, was_spent
from headrace.api.job import Job, Records
from headrace.api.model import Model
from headrace.api.orphans import find_orphans
from headrace.api.plan import Plan
from headrace.edits.history import History, with_supposed_delivery
from headrace.edits.stalls import Stall

Effect = Literal["Starts", "Stops", "Restarts", "NextRun", "RunsAgain", "StartsOver", "Stays", "Invalid"]


class JobEffect(Model):
    job: str
    effect: Effect
    message: str


class OrphanedOffsets(Model):
    job: str
    stage: str
    reason: str
    # What the Job's discardOffsets must list.
    token: str
    message: str


@dataclass(frozen=True)
class Effects:
    before: Namespace
    after: Namespace
    # Whether `before` was read from a cluster or a state. Files tell neither what runs nor what is stored.
    is_live: bool

    def on_jobs(self, held_back: Collection[str]) -> Iterator[JobEffect]:
        old, new = self.before.of(Job), self.after.of(Job)
        for name in sorted(old | new):
            if name not in new:
                found: tuple[Effect, str] | None = ("Stops", "stops; its offsets are kept")
            elif error := self._new_error(name):
                found = ("Invalid", f"cannot run: {error}")
            elif name not in old:
                found = ("Starts", _first_start(new[name]))
            elif name in held_back and self._has_new_version(name):
                found = ("Stays", "stays on the version that it has")
            else:
                found = _commanded(old[name], new[name], self._stored.get(name, [])) or self._upgrade(name)
            if found:
                yield JobEffect(job=name, effect=found[0], message=found[1])

    def orphans(self) -> Iterator[OrphanedOffsets]:
        for name, history in self._histories.items():
            orphans = find_orphans(history.plan, history.checkpoints)
            found = [Stall(each.stage, "OrphanedOffsets", each.explain(), each.token) for each in orphans]
            for each in (*found, *history.stalls()):
                yield OrphanedOffsets(job=name, **each._asdict())

    def warnings(self) -> Iterator[Finding]:
        for name, history in self._histories.items():
            for code, messages in (
                ("EarlierOutput", history.warnings()),
                ("EarlierInput", history.unread_warnings()),
                ("NewTarget", self._new_targets(name)),
            ):
                yield from (
                    Finding(severity="Warning", code=code, job=name, message=f"{name}: {each}")
                    for each in messages
                )

    @cached_property
    def _histories(self) -> dict[str, History]:
        """Of the Jobs that would go on from what they have stored."""
        found = {}
        for name, deployment in self.after.deployments.items():
            checkpoints = self._checkpoints(name)
            is_reset = _is_new(deployment.job.spec.reset_token, [each.reset for each in checkpoints])
            if checkpoints and not is_reset and (plan := _plan(deployment)):
                found[name] = History(plan, checkpoints)
        return found

    @cached_property
    def _stored(self) -> dict[str, list[CheckpointSpec]]:
        stored: dict[str, list[CheckpointSpec]] = {}
        for checkpoint in self.before.of(Checkpoint).values():
            stored.setdefault(checkpoint.spec.job, []).append(checkpoint.spec)
        return stored

    def _checkpoints(self, name: str) -> list[CheckpointSpec]:
        """What the Job has stored or, going by files, what it would have if it has run."""
        deployment, stored = self.before.deployments.get(name), self._stored.get(name, [])
        is_recorded = self.is_live and all(each.state.delivery for each in stored)
        if is_recorded or not deployment or not (plan := _plan(deployment)):
            return stored
        if self.is_live:
            return with_supposed_delivery(stored, plan)
        sources = {each.name: Stamped(epoch=1, value=each.source) for each in plan.stages if each.source}
        holders = (each for each in plan.stages if each.state_layout and not each.state_ends_with_run)
        layouts = {each.name: Stamped(epoch=1, value=each.state_layout) for each in holders}
        state = EngineState(epoch=1, sources=sources, layouts=layouts, totals=Records(out=1))
        spec = CheckpointSpec(id="", job=name, instance=0, instances=1, epoch=1, run=SOME_RUN, state=state)
        return with_supposed_delivery([spec.but(reset=Reset(token=deployment.job.spec.reset_token))], plan)

    def _new_targets(self, name: str) -> list[str]:
        old, new = self.before.deployments.get(name), self.after.deployments[name]
        if old is None or not any(each.state.sources for each in self._histories[name].checkpoints):
            return []
        written = {each.dataset.id for each in old.footprint.accesses if each.writes}
        if {each.dataset.id for each in new.footprint.accesses if not each.writes} - {
            each.dataset.id for each in old.footprint.accesses
        }:
            return []
        added = {
            each.dataset.id for each in new.footprint.accesses if each.writes and not each.errors_only
        } - written
        return [
            f"{each} would get only what is read from now on. A replica there must first be loaded anew"
            for each in sorted(added)
        ]

    def _has_new_version(self, name: str) -> bool:
        old, new = self.before.deployments.get(name), self.after.deployments.get(name)
        return bool(old and new and old.pipeline.stages != new.pipeline.stages)

    def _new_error(self, name: str) -> str | None:
        known = self._errors(self.before.deployments.get(name))
        errors = [each for each in self._errors(self.after.deployments.get(name)) if each not in known]
        return errors[0] if errors else None

    def _errors(self, deployment: Deployment | None) -> list[str]:
        if deployment is None:
            return []
        # Files need not hold every Connection, but one that they held must not go.
        can_tell = self.is_live or self.before.connections.keys() - deployment.connections.keys()
        job, connections = deployment.job, deployment.connections
        if job.spec.task:
            missing = [name for name in job.spec.task.connections if can_tell and name not in connections]
            errors = [each.message for each in errors_in(check_task(job, connections))]
            return [*(f"there is no Connection '{name}'" for name in missing), *errors]
        issues = errors_in(check_job(job, deployment.pipeline, connections))
        return [each.message for each in issues if can_tell or each.code != "ConnectionNotFound"]

    def _upgrade(self, name: str) -> tuple[Effect, str] | None:
        old, new = self.before.deployments.get(name), self.after.deployments.get(name)
        if new is None or _is_stopped(new.job) or (old and _runs_as(old) == _runs_as(new)):
            return None
        if self.is_live:
            is_running = bool(old and old.job.status.instances)
        else:
            is_running = bool(old and (plan := _plan(old)) and plan.continuous)
        if is_running:
            return "Restarts", "starts again" if new.job.spec.task else "restarts from its checkpoint"
        otherwise = "" if self.is_live else "restarts if it is running, and otherwise "
        return "NextRun", f"{otherwise}takes the change at its next run"


def _is_new(token: str | None, consumed: Sequence[Reset | Run]) -> bool:
    return bool(token) and all(
        token != each.token and not was_spent(token or "", each.spent_tokens) for each in consumed
    )


def _commanded(old: Job, new: Job, stored: Sequence[CheckpointSpec]) -> tuple[Effect, str] | None:
    if _is_stopped(new):
        return None if _is_stopped(old) else ("Stops", "drains and stops")
    if new.spec.reset_token != old.spec.reset_token and _is_new(
        new.spec.reset_token, [each.reset for each in stored]
    ):
        return "StartsOver", "forgets its offsets and starts over"
    if new.spec.run_token != old.spec.run_token and _is_new(
        new.spec.run_token, [each.run for each in stored]
    ):
        return "RunsAgain", "runs again"
    return ("Starts", "resumes") if _is_stopped(old) else None


def _first_start(job: Job) -> str:
    if _is_stopped(job):
        return "starts once it is no longer stopped"
    if job.spec.schedule:
        return "starts at its first tick"
    return f"starts after {', '.join(job.spec.after)}" if job.spec.after else "starts"


def _is_stopped(job: Job) -> bool:
    return job.spec.state == "Stopped" or job.spec.instances == 0


def _runs_as(deployment: Deployment) -> tuple[str, int]:
    job = deployment.job
    if job.spec.task:
        is_complete = deployment.connections.keys() >= set(job.spec.task.connections)
        whole = (
            task_restart_hash(job, deployment.connections) if is_complete else job.spec.task.model_dump_json()
        )
        return whole, job.spec.instances
    return restart_hash(job, deployment.pipeline, deployment.connections), job.spec.instances


def _plan(deployment: Deployment) -> Plan | None:
    if deployment.job.spec.task:
        return None
    with suppress(InvalidError):
        return compile_plan(deployment.job, deployment.pipeline, None, deployment.connections, SOME_RUN)
    return None
