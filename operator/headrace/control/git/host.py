"""What differs for a GitSource between a cluster and `headrace up`."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from headrace.gitops.snapshot import Objection, Snapshot

# By namespace and name.
ReadSecret = Callable[[str, str], Awaitable[Mapping[str, bytes] | None]]


@dataclass(frozen=True)
class Host:
    read_secret: ReadSecret
    in_cluster: bool = True
    # Hears of a snapshot as it comes into force, before any of it is applied.
    admitted: Callable[[Snapshot], None] = lambda _: None
    objection: Objection | None = None
