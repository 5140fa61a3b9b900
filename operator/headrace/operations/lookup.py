"""Reads resources for a command, and says plainly when one is not there."""

from typing import TypeVar

from pydantic import ValidationError

from headrace.api.checkpoint import Checkpoint
from headrace.api.resource import Key, Resource
from headrace.api.revision import Revision
from headrace.api.wording import did_you_mean
from headrace.control.ports import Body, key_of
from headrace.operations.answer import CommandError
from headrace.operations.client import NamespaceClient
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.revisions import oldest_first

R = TypeVar("R", bound=Resource)


async def require_body(client: NamespaceClient, kind: str, name: str) -> Body:
    # Listed, not fetched by name: what was typed may be no name at all, and the others make the hint.
    bodies = {key_of(body).name: body for body in await client.store.list(kind, client.namespace)}
    if name not in bodies:
        hint = did_you_mean(name, bodies)
        raise CommandError(f"there is no {kind} '{name}' in the namespace '{client.namespace}'{hint}")
    return bodies[name]


async def require(client: NamespaceClient, kind: type[R], name: str) -> R:
    return parsed(kind, await require_body(client, kind.__name__, name))


async def find(client: NamespaceClient, kind: type[R], name: str) -> R | None:
    body = await client.store.get(Key(kind.__name__, client.namespace, name))
    return parsed(kind, body) if body else None


def parsed(kind: type[R], body: Body) -> R:
    try:
        return kind.model_validate(body)
    except ValidationError as error:
        raise CommandError(
            f"the {kind.__name__} '{key_of(body).name}' is not valid: {cause(error)}"
        ) from None


def cause(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))


async def revisions_of(client: NamespaceClient, pipeline: str) -> list[Revision]:
    bodies = await client.store.list("Revision", client.namespace)
    own = (parsed(Revision, body) for body in bodies if body["spec"]["name"] == pipeline)
    return oldest_first(own, "Pipeline", pipeline)


async def checkpoints_of(client: NamespaceClient, job: str) -> JobCheckpoints:
    bodies = await client.store.list("Checkpoint", client.namespace)
    own = (parsed(Checkpoint, body) for body in bodies if body["spec"]["job"] == job)
    return JobCheckpoints.of(own, await client.logs.engines(client.namespace, job))
