"""Verifies a pipeline that was picked from manifests, and on request repairs the tables that differ."""

from pathlib import Path

from headrace.analysis.issues import listed
from headrace.engines.checkpoint.store import UnavailableError
from headrace.operations.answer import CommandError
from headrace.operations.selection import Selection
from headrace.operations.verify.job import state_folder
from headrace.operations.verify.job import verify as verify_job
from headrace.operations.verify.progress import StoredState
from headrace.operations.verify.results import Verification


def verify_pipeline(
    selection: Selection, state: Path | None, wait: float | None, *, by_job: bool, repair: bool
) -> Verification:
    """`by_job` is whether the user has named the Job, rather than its Pipeline."""
    request = selection.request()
    try:
        if not by_job:
            _require_no_other_job(selection, state)
        found = verify_job(request, state, wait)
        if repair:
            from headrace.operations.verify.repair import repair as repair_job

            return repair_job(request, state, found, wait)
    except (UnavailableError, OSError) as error:
        raise CommandError(str(error)) from None
    return found


def _require_no_other_job(selection: Selection, state: Path | None) -> None:
    """By other parameters than its Job's, a sound replica would differ, and a repair would spoil it."""
    jobs, given = selection.declared_jobs, selection.job.spec.parameters
    defaults = {each.name: each.default for each in selection.pipeline.spec.parameters}
    unstated = {
        name
        for job in jobs
        for name, value in job.spec.parameters.items()
        if name not in given and value != defaults.get(name)
    }
    choice = " or ".join(f"--job {job.name}" for job in jobs)
    if unstated:
        raise CommandError(
            f"a Job of this Pipeline sets {listed(sorted(unstated), 'and')}. "
            f"Give {choice}, or state each with --param"
        )
    others = [job for job in jobs if job.name != selection.job.name]
    if state and others and not StoredState(selection.job, state_folder(state)).specs():
        raise CommandError(f"{state} has no run of the Pipeline by itself. Give {choice}")
