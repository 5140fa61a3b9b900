"""An edit that a Job cannot take as it stands, and the ways out."""

from typing import NamedTuple

from headrace.api.model import digest
from headrace.edits.outline import Outline


class Stall(NamedTuple):
    stage: str
    reason: str
    message: str
    # What the Job's discardOffsets must list to go on all the same.
    token: str


def consent(stage: str, *outlines: Outline, kind: str = "") -> str:
    """It names this one edit, so it consents to no later one."""
    digests = [sorted(each.digest for each in outline.values()) for outline in outlines]
    return f"{stage}:{kind}{digest(digests)[-8:]}"


def quoted(names: set[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in sorted(names)[:5])
    return f"{shown} and {len(names) - 5} more" if len(names) > 5 else shown
