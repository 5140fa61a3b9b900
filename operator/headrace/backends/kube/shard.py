"""Lets several operators split one cluster, by a label on each namespace.

No reference leaves a namespace, so a shard sees all that any decision needs. The label says who is to serve a
namespace, and a Lease in it, the claim, says who does. A claim is never renewed: it names a leader, and lasts
until that leader gives it up or loses its own Lease.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence

import structlog

from headrace.api.resource import DEFAULT_SHARD, GROUP, SHARD_LABEL, shard_of
from headrace.backends.kube.election import Election, LeaseTimer, lease_path
from headrace.control.ports import Body, ConflictError, StoreError

log = structlog.get_logger(__name__)
CLAIM = "headrace-shard"
# NAMESPACE/NAME of the Lease that the claim's holder leads by.
_LEASE_ANNOTATION = f"{GROUP}/leads-by"

# The UID of each namespace, by name. One that is created again needs a new claim.
Namespaces = Mapping[str, str]


class Shard:
    def __init__(self, name: str, election: Election, poll_seconds: float = 2.0) -> None:
        self._name = name
        self._election = election
        self._api = election.api
        self._poll_seconds = poll_seconds
        # With those where the answer was lost, so that no claim can be forgotten.
        self._claimed: set[str] = set()
        self._timers: dict[str, LeaseTimer] = defaultdict(LeaseTimer)
        self.in_touch = False

    async def run(self, serve: Callable[[Sequence[str]], Coroutine[None, None, None]]) -> None:
        """For the leader, until cancelled. It starts `serve` anew whenever the namespaces change.

        A loop that went on would take what it no longer sees for deleted.
        """
        served: Namespaces = {}
        while True:
            async with asyncio.TaskGroup() as tasks:
                # To `serve`, no namespaces would mean all.
                serving = tasks.create_task(serve(sorted(served))) if served else None
                while (due := await self._settle_claims(served)) == served:
                    await asyncio.sleep(self._poll_seconds)
                if serving:
                    serving.cancel()
            served = due
            log.info("serving", shard=self._name, namespaces=sorted(served))

    async def _settle_claims(self, served: Namespaces) -> Namespaces:
        """Returns what may be served now. It releases only what no worker can be writing to."""
        try:
            own = await self._labelled()
        except StoreError as error:
            log.warning("could not list the namespaces", error=str(error))
            self.in_touch = False
            return served
        self.in_touch = True
        new = [name for name, metadata in own.items() if served.get(name) != metadata["uid"]]
        await _for_each(self._release, sorted(self._claimed - served.keys() - own.keys()))
        won = await _for_each(lambda name: self._claim(own[name]), new)
        return {name: metadata["uid"] for name, metadata in own.items() if won.get(name, True)}

    async def _labelled(self) -> dict[str, Body]:
        query = {} if self._name == DEFAULT_SHARD else {"labelSelector": f"{SHARD_LABEL}={self._name}"}
        found = [each["metadata"] async for each in self._api.items("/api/v1/namespaces", **query)]
        return {each["name"]: each for each in found if shard_of(each.get("labels", {})) == self._name}

    async def _claim(self, namespace: Body) -> bool:
        name, election = namespace["name"], self._election
        claim = await self._api.get(lease_path(name, CLAIM))
        if claim and await self._is_in_force(name, claim):
            return False
        self._timers.pop(name, None)
        if claim is None and "deletionTimestamp" in namespace:
            # Nothing can be created there, neither a claim nor a pod, but a GitSource has yet to be let go.
            return True
        metadata = {
            "name": CLAIM,
            "labels": {SHARD_LABEL: self._name},
            "annotations": {_LEASE_ANNOTATION: f"{election.namespace}/{election.name}"},
            "resourceVersion": claim and claim["metadata"]["resourceVersion"],
        }
        self._claimed.add(name)
        body = {"metadata": metadata, "spec": {"holderIdentity": election.identity}}
        await self._api.request("PUT" if claim else "POST", lease_path(name, CLAIM if claim else None), body)
        return True

    async def _is_in_force(self, namespace: str, claim: Body) -> bool:
        holder = claim["spec"].get("holderIdentity")
        where, _, name = claim["metadata"].get("annotations", {}).get(_LEASE_ANNOTATION, "").partition("/")
        if not (holder and where and name) or holder == self._election.identity:
            return False
        lease = await self._api.get(lease_path(where, name))
        # A leader creates its Lease again if that is deleted, so a missing one has to run out like any other.
        if lease and lease["spec"].get("holderIdentity") != holder:
            return False
        return not self._timers[namespace].has_expired(lease)

    async def _release(self, namespace: str) -> bool:
        path = lease_path(namespace, CLAIM)
        claim = await self._api.get(path)
        if claim and claim["spec"].get("holderIdentity") == self._election.identity:
            await self._api.request("PUT", path, {**claim, "spec": {}})
        self._claimed.discard(namespace)
        return True


async def _for_each(step: Callable[[str], Awaitable[bool]], namespaces: Sequence[str]) -> dict[str, bool]:
    """One namespace's trouble holds up no other. The next round tries again."""

    async def attempt(namespace: str) -> bool:
        try:
            return await step(namespace)
        except ConflictError:
            log.debug("another shard was quicker", namespace=namespace)
        except StoreError as error:
            log.warning("could not change a namespace's claim", namespace=namespace, error=str(error))
        return False

    return dict(zip(namespaces, await asyncio.gather(*map(attempt, namespaces)), strict=True))
