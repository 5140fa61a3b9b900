"""Serves those of the listed namespaces in which the operator has its rights.

A deleted namespace takes the operator's Role with it, and must not stop the others.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence

import structlog

from headrace.api.job import Job
from headrace.api.resource import API_VERSION
from headrace.backends.kube.api import Api, path_of
from headrace.control.ports import RefusedError, StoreError

log = structlog.get_logger(__name__)


class Scope:
    def __init__(self, api: Api, namespaces: Sequence[str], poll_seconds: float = 10.0) -> None:
        self._api = api
        self._namespaces = namespaces
        self._poll_seconds = poll_seconds
        self._refused: set[str] = set()

    async def run(self, serve: Callable[[Sequence[str]], Coroutine[None, None, None]]) -> None:
        """For the leader, until cancelled. It starts `serve` anew whenever the namespaces change.

        A loop that went on would take what it no longer sees for deleted.
        """
        served = await self._permitted()
        while True:
            async with asyncio.TaskGroup() as tasks:
                # To `serve`, no namespaces would mean all.
                serving = tasks.create_task(serve(served)) if served else None
                due = served
                while due == served:
                    await asyncio.sleep(self._poll_seconds)
                    due = await self._permitted()
                if serving:
                    serving.cancel()
            served = due
            log.info("serving", namespaces=served)

    async def _permitted(self) -> list[str]:
        await asyncio.gather(*map(self._ask, self._namespaces))
        return [each for each in self._namespaces if each not in self._refused]

    async def _ask(self, namespace: str) -> None:
        try:
            await self._api.request("GET", path_of(API_VERSION, Job.plural, namespace), limit="1")
        except RefusedError as error:
            if namespace not in self._refused:
                log.error("cannot serve a namespace", namespace=namespace, error=str(error))
            self._refused.add(namespace)
        except StoreError:
            # This says nothing about our rights.
            return
        else:
            self._refused.discard(namespace)
