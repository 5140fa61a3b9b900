"""What the shell offers for an argument. Whatever goes wrong, it offers nothing and prints nothing."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import typer

from headrace.operations.client import Where, open_client

_PATIENCE_SECONDS = 3


def names_of(kind: str) -> Callable[[typer.Context, str], list[str]]:
    """Of the resources in the cluster or state that the options so far point to."""

    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        import asyncio

        given = {name: ctx.params.get(name) for name in ("state", "namespace", "context", "kubeconfig")}
        state, kubeconfig = (
            Path(path) if (path := given[name]) else None for name in ("state", "kubeconfig")
        )
        where = Where(state, given["namespace"], context=given["context"], kubeconfig=kubeconfig)
        with suppress(Exception):
            names = asyncio.run(asyncio.wait_for(_names(where, kind), _PATIENCE_SECONDS))
            return [name for name in names if name.startswith(incomplete)]
        return []

    return complete


async def _names(where: Where, kind: str) -> list[str]:
    async with open_client(where) as client:
        return sorted(body["metadata"]["name"] for body in await client.store.list(kind, client.namespace))


def type_names(incomplete: str) -> list[str]:
    from headrace.stages.registry import connection_type_names, stage_type_names

    return [name for name in (*stage_type_names(), *connection_type_names()) if name.startswith(incomplete)]
