"""Keeps one GitSource's latest commit at hand."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog

from headrace.api.backoff import backoff
from headrace.api.gitsource import FETCH_ANNOTATION, LONGEST_TIMEOUT, SHORTEST_INTERVAL, GitSource
from headrace.api.model import seconds
from headrace.control.git.host import Host
from headrace.control.ports import StoreError
from headrace.gitops.decision import Head
from headrace.gitops.git import Bounds, GitError
from headrace.gitops.remote import Remote, fetch
from headrace.gitops.snapshot import Snapshot

log = structlog.get_logger(__name__)
_FIRST_RETRY = 2.0


class Fetcher:
    """It serves one url, ref, set of paths and Secret. When they change, another takes its place."""

    def __init__(self, source: GitSource, host: Host, fetched: Callable[[], None]) -> None:
        self.head: Head = None
        self._source = source
        self._host = host
        self._fetched = fetched
        self._known: Snapshot | None = None
        self._asked = asyncio.Event()
        self._stop = threading.Event()
        # A thread of its own, so that a server that hangs holds up no other source.
        self._thread = ThreadPoolExecutor(1, "git")
        self._task = asyncio.create_task(self._run())

    def serves(self, source: GitSource) -> bool:
        fields = {"url", "ref", "paths", "secret_ref", "suspend"}
        return source.spec.model_dump(include=fields) == self._source.spec.model_dump(include=fields)

    def update(self, source: GitSource) -> None:
        if _request(source) != _request(self._source):
            self._asked.set()
        self._source = source

    def close(self) -> None:
        self._stop.set()
        self._task.cancel()
        self._thread.shutdown(wait=False)

    async def _run(self) -> None:
        failures = 0
        while not self._source.spec.suspend:
            self._asked.clear()
            head = await self._fetch()
            if head is not self.head:
                self.head = head
                self._fetched()
            pause = max(seconds(self._source.spec.interval), SHORTEST_INTERVAL)
            if isinstance(head, Snapshot):
                self._known, failures = head, 0
            else:
                failures += 1
                pause = backoff(failures, _FIRST_RETRY, pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), pause)

    async def _fetch(self) -> Snapshot | GitError:
        source = self._source
        try:
            remote = Remote(source, await self._secret(source), is_trusted=not self._host.in_cluster)
            bounds = Bounds(min(seconds(source.spec.timeout), LONGEST_TIMEOUT), stop=self._stop)
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(
                self._thread, fetch, remote, bounds, self._known, self._host.objection
            )
        except GitError as error:
            return error
        except StoreError as error:
            return GitError(f"cannot read its Secret: {error}")
        except Exception as error:
            log.exception("could not read a commit")
            message = f"a fault in Headrace ({type(error).__name__}); the operator's log has the details"
            return GitError(message, "InternalError")

    async def _secret(self, source: GitSource) -> dict[str, bytes] | None:
        if source.spec.secret_ref is None:
            return None
        secret = await self._host.read_secret(source.metadata.namespace, source.spec.secret_ref.name)
        if secret is None:
            raise GitError(f"there is no Secret '{source.spec.secret_ref.name}'", "SecretNotFound")
        return dict(secret)


def _request(source: GitSource) -> tuple[int | None, str | None]:
    return source.metadata.generation, source.metadata.annotations.get(FETCH_ANNOTATION)
