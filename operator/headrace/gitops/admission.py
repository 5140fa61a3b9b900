"""What can keep a commit from being applied. It is applied whole or not at all.

Validity and ownership are checked for every commit. The checks for deletions and breaking changes are only
for a new one: after a restart, the commit that is already applied must come into force again without them.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

from headrace.analysis.diff import pipeline_digest
from headrace.analysis.impact import check_change, refusal
from headrace.api.gitsource import CONFIRM_PRUNE_ANNOTATION, PRUNE_ANNOTATION
from headrace.api.job import Job
from headrace.api.kinds import parse
from headrace.api.model import digest
from headrace.api.pipeline import Pipeline
from headrace.api.resource import Key, Resource
from headrace.api.revision import Revision
from headrace.api.wording import first_of
from headrace.gitops.changes import Prune, applies, removals
from headrace.gitops.fields import stated_fields
from headrace.gitops.kustomization import LOCAL_ANNOTATION
from headrace.gitops.observe import ObservedSource
from headrace.gitops.snapshot import Snapshot
from headrace.gitops.trackers import rival_owner
from headrace.reconcile.conditions import Stalled

# However large the inventory, to delete more than this at once is a mass deletion.
_MANY = 50
_NAMES_SHOWN = 5


def objection(observed: ObservedSource, snapshot: Snapshot) -> Stalled | None:
    checks = _ALWAYS if snapshot.is_applied(observed.source.status) else (*_ALWAYS, *_FOR_A_NEW_COMMIT)
    found = next(filter(None, (check(observed, snapshot) for check in checks)), None)
    return found and Stalled(found.reason, f"{snapshot.commit.short} is not applied: {found.message}")


def listing(keys: Iterable[Key]) -> str:
    names = [f"{key.kind}/{key.name}" for key in keys]
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _invalid(_: ObservedSource, snapshot: Snapshot) -> Stalled | None:
    errors = [str(each) for each in snapshot.problems if each.severity == "Error"]
    return Stalled("Invalid", first_of(errors)) if errors else None


def _conflict(observed: ObservedSource, snapshot: Snapshot) -> Stalled | None:
    for key, manifest in snapshot.wanted.items():
        if key not in observed.owned and (owner := observed.other_owner(key, manifest.body)):
            return Stalled("Conflict", f"the {key.kind} '{key.name}' belongs to {owner}")
    return None


def _applied_though_local(observed: ObservedSource, snapshot: Snapshot) -> Stalled | None:
    """It was applied with that mark, so no commit has asked for its deletion."""
    for key in (each.key for each in removals(observed, snapshot) if isinstance(each, Prune)):
        annotations = observed.bodies[key]["metadata"].get("annotations", {})
        if key in snapshot.local and annotations.get(LOCAL_ANNOTATION, "false") != "false":
            return Stalled(
                "Conflict",
                f"it would delete the {key.kind} '{key.name}', which is marked {LOCAL_ANNOTATION}. "
                "To keep it, remove that annotation in git. To delete it, remove its manifest",
            )
    return None


def _taken_over(observed: ObservedSource, snapshot: Snapshot) -> Stalled | None:
    """Another tool takes an object over in place, so its UID stays in the inventory."""
    for key in (each.key for each in removals(observed, snapshot) if isinstance(each, Prune)):
        body = observed.bodies[key]
        if owner := rival_owner(body, stated_fields(body)):
            return Stalled(
                "Conflict",
                f"it would delete the {key.kind} '{key.name}', which now belongs to {owner}. "
                f"To let it go, annotate it with {PRUNE_ANNOTATION}=disabled",
            )
    return None


def _mass_deletion(observed: ObservedSource, snapshot: Snapshot) -> Stalled | None:
    absence = _absence(snapshot)
    # To go back from a half-applied commit to one like the last needs no confirmation.
    may_undo = observed.source.status.applied_commit and not absence
    counted = {key for key, entry in observed.owned.items() if not (may_undo and entry.provisional)}
    doomed = [
        each for each in removals(observed, snapshot) if isinstance(each, Prune) and each.key in counted
    ]
    if not doomed:
        return Stalled("NothingFound", absence) if absence else None
    doubt = f"{absence}, so " if absence else _unread(snapshot)
    if not doubt and len(doomed) <= min(len(counted) // 2, _MANY):
        return None
    # Of these very objects, so that an old confirmation covers no later deletion.
    token = digest(sorted(each.uid for each in doomed))[-12:]
    if observed.source.metadata.annotations.get(CONFIRM_PRUNE_ANNOTATION) == token:
        return None
    return Stalled(
        "MassDeletion",
        f"{doubt}it would delete {len(doomed)} of {len(counted)} objects "
        f"({listing(each.key for each in doomed)}). "
        f"To confirm: {observed.how_to_annotate(CONFIRM_PRUNE_ANNOTATION, token)}",
    )


def _absence(snapshot: Snapshot) -> str:
    if snapshot.missing_paths:
        return f"it has no path '{snapshot.missing_paths[0][:200]}'"
    return "" if snapshot.wanted else "its paths hold no Headrace resource"


def _unread(snapshot: Snapshot) -> str:
    if not snapshot.unread_paths:
        return ""
    path = snapshot.unread_paths[0][:200]
    way_out = "if it has none, remove it or leave it out of paths"
    return f"manifests may have moved to '{path}', which is not read ({way_out}), and "


def _breaking_change(observed: ObservedSource, snapshot: Snapshot) -> Stalled | None:
    """Judged as `headrace plan` judges it."""
    before = {each.key: each for each in observed.resources}
    after = _after(observed, snapshot)
    if after == before:
        return None
    returning = _jobs_that_go_back(before, after)
    findings = [
        each
        for each in check_change(before.values(), after.values())
        if each.is_leak or each.job not in returning
    ]
    return Stalled("BreakingChange", refusal(findings)) if any(each.blocks for each in findings) else None


def _after(observed: ObservedSource, snapshot: Snapshot) -> dict[Key, Resource]:
    pruned = {each.key for each in removals(observed, snapshot) if isinstance(each, Prune)}
    after = {each.key: each for each in observed.resources if each.key not in pruned}
    for change in applies(observed, snapshot):
        # If git's fields and those set by hand do not fit together, the apply will say so.
        with suppress(ValueError):
            after[change.key] = parse(change.statement.over(observed.bodies.get(change.key, {})))
    return after


def _jobs_that_go_back(before: dict[Key, Resource], after: dict[Key, Resource]) -> set[str]:
    """Those whose Pipeline returns to a version that was published before. Only a leak blocks a revert."""
    published = {(each.spec.name, each.spec.digest) for each in before.values() if isinstance(each, Revision)}
    reverted = {
        new.name
        for key, new in after.items()
        if isinstance(new, Pipeline)
        and isinstance(old := before.get(key), Pipeline)
        and (new_digest := pipeline_digest(new.spec)) != old.status.digest
        and (new.name, new_digest) in published
    }
    return {job.name for job in after.values() if isinstance(job, Job) and job.spec.pipeline_name in reverted}


Check = Callable[[ObservedSource, Snapshot], Stalled | None]

_ALWAYS: tuple[Check, ...] = (_invalid, _conflict, _applied_though_local)
_FOR_A_NEW_COMMIT: tuple[Check, ...] = (_taken_over, _mass_deletion, _breaking_change)
