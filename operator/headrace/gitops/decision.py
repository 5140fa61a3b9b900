"""Decides one round of a GitSource: which snapshot is in force, and what it takes to get there."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.api.gitsource import GitRef, GitSource, InventoryEntry
from headrace.gitops.admission import objection
from headrace.gitops.changes import Apply, Prune, Release, applies, removals
from headrace.gitops.git import GitError
from headrace.gitops.observe import ObservedSource, inventory_of
from headrace.gitops.snapshot import Snapshot
from headrace.reconcile.conditions import Ready, Stalled, Verdict, Waiting

# What the latest fetch gave, or None while the first is under way.
Head = Snapshot | GitError | None
_NEEDS_AN_EDIT = ("UrlRefused", "TooLarge")


@dataclass(frozen=True)
class Decision:
    head: Head
    # While the head is refused or out of reach, the snapshot before it stays in force.
    in_force: Snapshot | None
    # What to say instead of how the changes went.
    verdict: Verdict | None
    # To be stored before any change is made, so that nothing is ever created and then forgotten.
    inventory: list[InventoryEntry]
    applies: Sequence[Apply] = ()
    # Only once every apply has succeeded.
    removals: Sequence[Prune | Release] = ()
    # Whether the applies undo hand edits, and do not bring a commit.
    reverts: bool = False


def decide(observed: ObservedSource, head: Head, before: Snapshot | None, recalled: Head = None) -> Decision:
    """`before` is what was in force in the last round, and `recalled` what `to_recall` has brought."""
    status = observed.source.status
    if observed.source.spec.suspend:
        return Decision(None, None, Ready("Suspended", "nothing is fetched or applied"), status.inventory)
    verdict = _obstacle(observed, head, before)
    snapshot = head if verdict is None and isinstance(head, Snapshot) else before
    if snapshot is None and isinstance(recalled, Snapshot) and objection(observed, recalled) is None:
        snapshot = recalled
    if snapshot is None:
        return Decision(head, None, verdict, status.inventory)
    return Decision(
        head=head,
        in_force=snapshot,
        verdict=verdict,
        inventory=inventory(observed, snapshot),
        applies=applies(observed, snapshot),
        removals=removals(observed, snapshot),
        reverts=all(each.is_applied(status) for each in (snapshot, before or snapshot)),
    )


def to_recall(source: GitSource, decision: Decision) -> GitSource | None:
    """What fetches the applied commit, if the head is refused or gone and nothing else is in force."""
    commit, paths = source.status.applied_commit, source.status.applied_paths
    if decision.in_force or decision.head is None or not (commit and paths):
        return None
    return source.but(spec=source.spec.but(ref=GitRef.model_construct(commit=commit), paths=paths))


def inventory(observed: ObservedSource, snapshot: Snapshot) -> list[InventoryEntry]:
    """All that is the source's, and all that is about to be."""
    known = inventory_of(observed.source)
    return [
        InventoryEntry(
            kind=key.kind,
            name=key.name,
            uid=observed.bodies[key]["metadata"]["uid"] if key in observed.owned else None,
            provisional=known[key].provisional if key in known else key not in observed.bodies or None,
        )
        for key in sorted(observed.owned.keys() | snapshot.wanted.keys())
    ]


def _obstacle(observed: ObservedSource, head: Head, before: Snapshot | None) -> Verdict | None:
    if head is None:
        return Waiting("Fetching", "waiting for the git server")
    if isinstance(head, GitError):
        return (Stalled if head.reason in _NEEDS_AN_EDIT else Waiting)(head.reason, str(head))
    return None if head is before else objection(observed, head)
