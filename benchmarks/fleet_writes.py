"""The two processes that `benchmarks.fleet` compares: the operator, and a script that repeats its writes."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from kubernetes.aio import client, config

_WORKERS = 8


def operate() -> None:
    """`headrace ARGS`, noting each write that succeeds in the file named by the first argument."""
    from headrace.backends.kube.api import Api
    from headrace.cli.main import main

    send, journal = Api._send, Path(sys.argv.pop(1)).open("w", buffering=1)  # noqa: SIM115

    async def send_and_note(api: Api, method: str, target: str, body: Any, media: str, *rest: Any) -> Any:
        response = await send(api, method, target, body, media, *rest)
        if method != "GET" and "/leases" not in target:
            journal.write(json.dumps([method, target, media, body]) + "\n")
        return response

    Api._send = send_and_note
    main()


def repeat() -> None:
    """Each line of the file named by the first argument holds the writes for one Job, in order."""
    with Path(sys.argv[1]).open() as lines:
        asyncio.run(_repeat(lines))


async def _repeat(lines: Any) -> None:
    # As in the operator. The default would search the environment for a proxy at each request.
    settings = client.Configuration(client_session_kwargs={"trust_env": False})
    await config.load_kube_config(client_configuration=settings)

    async def work() -> None:
        for line in lines:
            checkpoint: dict[str, str] = {}
            for method, target, media, body in json.loads(line):
                _refer_to(checkpoint, method, body)
                answer = await api.call_api(method, settings.host + target, {"Content-Type": media}, body)
                stored = json.loads(await answer.read())
                if not answer.response.ok:
                    raise SystemExit(f"{method} {target}: {stored}")
                if stored["kind"] == "Checkpoint":
                    checkpoint = {field: stored["metadata"][field] for field in ("uid", "resourceVersion")}

    async with client.ApiClient(settings) as api:
        await asyncio.gather(*(work() for _ in range(_WORKERS)))


def _refer_to(checkpoint: dict[str, str], method: str, body: Any) -> None:
    """What only the API server can tell, once the Job's Checkpoint exists."""
    if method == "PUT":
        body["metadata"] |= checkpoint
    elif isinstance(body, dict):
        for owner in body["metadata"].get("ownerReferences", ()):
            if owner["kind"] == "Checkpoint":
                owner["uid"] = checkpoint["uid"]
