"""Where an operation acts: the state folder of `headrace up`, or a cluster.

Every command's options import this, so each back end is imported only when it is opened.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.control.ports import Logs, Store


@dataclass(frozen=True)
class Where:
    state: Path | None = None
    namespace: str | None = None
    all_namespaces: bool = False
    context: str | None = None
    kubeconfig: Path | None = None


async def _nobody() -> None:
    """Outside a cluster nothing vouches for a name."""


@dataclass(frozen=True)
class NamespaceClient:
    store: "Store"
    logs: "Logs"
    # The namespace of a resource that is given by name.
    namespace: str
    # The namespace to list, or None for all of them.
    scope: str | None
    # The name under which the back end knows the user.
    whoami: Callable[[], Awaitable[str | None]] = _nobody


@asynccontextmanager
async def open_client(where: Where) -> AsyncIterator[NamespaceClient]:
    async with _open_state(where, where.state) if where.state else _open_cluster(where) as client:
        yield client


@asynccontextmanager
async def _open_state(where: Where, given: Path) -> AsyncIterator[NamespaceClient]:
    from headrace.backends.embedded.database import Database
    from headrace.backends.embedded.engines import StateLogs
    from headrace.backends.embedded.state import find_state
    from headrace.backends.embedded.store import SqliteStore

    state_dir = find_state(given)
    with closing(Database(state_dir)) as database:
        scope = None if where.all_namespaces else where.namespace
        yield NamespaceClient(
            SqliteStore(database), StateLogs(state_dir, database), where.namespace or "default", scope
        )


@asynccontextmanager
async def _open_cluster(where: Where) -> AsyncIterator[NamespaceClient]:
    from headrace.backends.kube.api import NoClusterError, connect
    from headrace.backends.kube.launcher import PodLogs
    from headrace.backends.kube.store import KubeStore

    try:
        async with connect(where.kubeconfig, where.context) as api:
            namespace = where.namespace or api.namespace
            scope = None if where.all_namespaces else namespace
            yield NamespaceClient(KubeStore(api), PodLogs(api), namespace, scope, api.whoami)
    except NoClusterError as error:
        raise NoClusterError(f"{error}. For what `headrace up DIR` runs, add --state DIR") from None
