"""Follows how the resources of a cluster, or of a state of `headrace up`, change."""

import asyncio
from collections.abc import AsyncIterator, Callable

from headrace.api.kinds import USER_KINDS
from headrace.api.resource import Key
from headrace.control.health import list_all
from headrace.control.ports import Body, RefusedError, StoreError, key_of
from headrace.operations.client import NamespaceClient

Bodies = dict[Key, Body]


async def watch_resources(
    client: NamespaceClient, interval: float, on_outage: Callable[[str], None]
) -> AsyncIterator[Bodies]:
    """All of them: at first, after each change, and after an outage. Only the first look must succeed."""
    before: Bodies | None = None
    outage = ""
    while True:
        try:
            now = {key_of(body): body for body in await list_all(client.store, client.scope, USER_KINDS)}
        except StoreError as error:
            if before is None or isinstance(error, RefusedError):
                raise
            if outage != (outage := str(error)):
                on_outage(outage)
        else:
            if now != before or outage:
                yield now
            before, outage = now, ""
        await asyncio.sleep(interval)
