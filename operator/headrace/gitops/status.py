"""The one place that writes a GitSource's status, from a decision and from how its changes went."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from headrace.api.gitsource import GitSourceStatus, Reversal
from headrace.api.resource import Key
from headrace.api.wording import shorten
from headrace.gitops.admission import listing
from headrace.gitops.changes import Apply, Change, Prune
from headrace.gitops.decision import Decision, inventory
from headrace.gitops.observe import ObservedSource
from headrace.gitops.snapshot import Snapshot
from headrace.reconcile.conditions import Ready, Verdict, Waiting, conclude
from headrace.reconcile.outcome import Event, Outcome

_MAX_ENTRIES = 20
_MAX_TEXT = 1000


@dataclass(frozen=True)
class Progress:
    made: list[Change]
    failures: Mapping[Key, str]


def report(observed: ObservedSource, decision: Decision, progress: Progress, now: datetime) -> Outcome:
    """`observed` is as the changes have left it."""
    source, before = observed.source, observed.source.status
    status = _with_fetched(before, decision)
    if decision.in_force:
        status = _with_applied(status, observed, decision.in_force, is_complete=not progress.failures)
    reversals = list(_reversals(progress, now)) if decision.reverts else []
    status = status.but(reverted=[*reversals, *before.reverted][:_MAX_ENTRIES])
    verdict = decision.verdict or _verdict(decision, progress)
    # After a restart, what was last said holds until the first fetch is in.
    if verdict.reason != "Fetching" or before.observed_generation != source.metadata.generation:
        status = conclude(source, status, verdict, now)
    events = [*map(_told, reversals), *_pruned(progress), *_news(before, status)]
    return Outcome(status, events=events)


def _with_fetched(status: GitSourceStatus, decision: Decision) -> GitSourceStatus:
    if not isinstance(head := decision.head, Snapshot):
        return status
    return status.but(
        attempted_commit=head.commit.id,
        skipped=head.manifests.skipped + len(head.manifests.secrets),
        problems=[shorten(str(each), _MAX_TEXT) for each in head.problems[:_MAX_ENTRIES]],
    )


def _with_applied(
    status: GitSourceStatus, observed: ObservedSource, snapshot: Snapshot, *, is_complete: bool
) -> GitSourceStatus:
    entries = inventory(observed, snapshot)
    if not is_complete:
        return status.but(inventory=entries)
    wanted = {(key.kind, key.name) for key in snapshot.wanted}
    kept = [each.but(provisional=None) for each in entries if (each.kind, each.name) in wanted]
    return status.but(inventory=kept, applied_commit=snapshot.commit.id, applied_paths=snapshot.paths)


def _verdict(decision: Decision, progress: Progress) -> Verdict:
    assert decision.in_force
    commit = decision.in_force.commit
    for key, why in progress.failures.items():
        return Waiting("ChangeRefused", f"{commit.short} is applied in part: {listing([key])}: {why}")
    return Ready("Applied", f"applied {commit.short}: {shorten(commit.subject, 200)}")


def _reversals(progress: Progress, now: datetime) -> Iterator[Reversal]:
    for change in progress.made:
        if isinstance(change, Apply):
            fields = [shorten(each, 200) for each in change.fields[:_MAX_ENTRIES]]
            yield Reversal(
                kind=change.key.kind, name=change.key.name, fields=fields, time=now.replace(microsecond=0)
            )


def _told(reversal: Reversal) -> Event:
    what = f"a hand edit of {', '.join(reversal.fields)}" if reversal.fields else "its deletion"
    return Event("Reverted", f"{reversal.kind}/{reversal.name}: reverted {what}", warning=True)


def _pruned(progress: Progress) -> list[Event]:
    keys = [change.key for change in progress.made if isinstance(change, Prune)]
    return [Event("Pruned", f"deleted {listing(keys)}")] if keys else []


def _news(before: GitSourceStatus, after: GitSourceStatus) -> list[Event]:
    was, now = before.condition("Ready"), after.condition("Ready")
    if now is None or now.reason == "Fetching":
        return []
    # An unreachable server fails in other words each time.
    is_same = was and was.reason == now.reason and (was.message == now.message or now.reason == "FetchFailed")
    return [] if is_same else [Event(now.reason, now.message, warning=now.status != "True")]
