"""Wording that several reconcilers share, and the commands and the page with them."""

from collections.abc import Sequence

from headrace.api.job import Failure
from headrace.api.pipeline import Issue
from headrace.api.resource import Status
from headrace.api.wording import first_of
from headrace.reconcile.conditions import Stalled, Verdict
from headrace.reconcile.outcome import Event


def first_error(issues: Sequence[Issue]) -> str | None:
    """The first error with its place, and how many more there are."""
    errors = [issue for issue in issues if issue.severity == "Error"]
    placed = [f"{each.path}: {each.message}" if each.path else each.message for each in errors]
    return first_of(placed) if placed else None


def stall_events(before: Status, verdict: Verdict) -> list[Event]:
    """A warning for a stall, once."""
    said = before.condition("Stalled")
    # The condition holds only the start of a long message.
    is_told = said is not None and said.status == "True" and verdict.message.startswith(said.message)
    if isinstance(verdict, Stalled) and not is_told:
        return [Event(verdict.reason, verdict.message, warning=True)]
    return []


def describe_failure(failure: Failure) -> str:
    cause = failure.message or failure.reason
    return f"stage '{failure.stage}': {cause}" if failure.stage else cause
