"""Talks to a port on a pod's loopback through the API server, as `kubectl port-forward` does."""

from collections.abc import AsyncGenerator

import aiohttp

from headrace.backends.kube.api import Api, path_of
from headrace.control.ports import StoreError

# Each frame starts with its channel, and each channel starts with the port's number.
_DATA, _ERROR = b"\x00", b"\x01"
_PORT_BYTES = 2


async def exchange(
    api: Api, namespace: str, pod: str, port: int, request: bytes
) -> AsyncGenerator[str, None]:
    """Sends the request, and yields the lines of the answer."""
    path = f"{path_of('v1', 'pods', namespace, pod)}/portforward?ports={port}"
    async with api.websocket(path, "v4.channel.k8s.io") as socket:
        await socket.send_bytes(_DATA + request)
        begun: set[bytes] = set()
        rest = b""
        async for frame in socket:
            if frame.type != aiohttp.WSMsgType.BINARY:
                continue
            channel, content = frame.data[:1], frame.data[1:]
            content = content if channel in begun else content[_PORT_BYTES:]
            begun.add(channel)
            if channel == _ERROR and content:
                raise StoreError(f"cannot reach the engine {pod}; it may be starting or ending")
            *lines, rest = (rest + content).split(b"\n")
            for line in lines:
                yield line.decode()
