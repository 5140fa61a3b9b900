"""A credential that rotates belongs to one Job, since only that Job's Checkpoint has its latest value."""

from collections.abc import Iterable, Mapping

from headrace.analysis.connections import resolve_connection
from headrace.api.checkpoint import CheckpointSpec
from headrace.api.connection import ConnectionSpec
from headrace.stages.connectors.http.config import IF_IT_STAYS, Http

SHARED = "RefreshTokenShared"


def rotating_secrets(connections: Mapping[str, ConnectionSpec]) -> dict[str, str]:
    """Each as NAME/KEY, with a Connection that uses it."""
    found = {}
    for name, spec in connections.items():
        config = resolve_connection(spec).model if "refreshToken" in spec.secrets else None
        if isinstance(config, Http) and config.spends_refresh_token():
            found[spec.secrets["refreshToken"].path] = name
    return found


def holder_among(checkpoints: Iterable[CheckpointSpec], secret: str) -> str | None:
    holders = (spec.job for spec in checkpoints for each in spec.credentials or () if each.secret == secret)
    return min(holders, default=None)


def shared(connection: str, holder: str, *, is_copy: bool = False) -> str:
    cure = (
        "A backfill or a replay cannot share it"
        if is_copy
        else "Give this Job a Connection with a token of its own, under another key of the Secret"
    )
    return (
        f"the refresh token of the Connection '{connection}' may be replaced when it is used, and it belongs "
        f"to the Job '{holder}'. {cure}. {IF_IT_STAYS}"
    )
