"""Adds a failed task's last lines to what is known of its pod, without the values of the pod's Secrets.

Only the values that the task had can be looked for. So the pod notes the versions of its Secrets, and the
lines are left out if one has changed since, or cannot be read.
"""

import base64
import json
from collections.abc import Iterator
from dataclasses import replace

from headrace.api.model import Json
from headrace.api.resource import GROUP
from headrace.backends.kube.api import Api, path_of
from headrace.backends.kube.observations import container_state
from headrace.backends.task_output import Concealer, with_last_lines
from headrace.control.ports import Body, EngineObservation, StoreError

_VERSIONS_ANNOTATION = f"{GROUP}/secret-versions"
# The kubelet keeps this much of a log, and 12 KiB of all of a pod's messages.
_KEPT_BYTES, _POD_BYTES = 2048, 12 * 1024
# To look for more would hold up the control loop.
_MOST_SECRET_BYTES = 64 * 1024
_REMEMBERED = 4096
_WITHHELD = "Its last lines are left out, because its Secrets cannot be hidden in them. See `headrace logs`"


class LastLines:
    def __init__(self, api: Api) -> None:
        self._api = api
        # By the pod's UID. A failed pod is seen again at each list.
        self._messages: dict[str, str] = {}

    async def prepared(self, pod: Body) -> Body:
        """For a task's pod that is about to be created."""
        metadata = pod["metadata"]
        noted = {_VERSIONS_ANNOTATION: json.dumps(_versions(await self._secrets(pod)))}
        return {**pod, "metadata": {**metadata, "annotations": metadata["annotations"] | noted}}

    async def added(self, pod: Body, observation: EngineObservation) -> EngineObservation:
        report = observation.engine.report
        if report is None or not has_last_lines(pod, observation):
            return observation
        if (message := self._messages.get(observation.uid)) is None:
            concealer = await self._concealer(pod)
            message = (
                with_last_lines(report, _output(pod), concealer).message
                if concealer
                else f"{report.message}. {_WITHHELD}"
            )
            if len(self._messages) >= _REMEMBERED:
                del self._messages[next(iter(self._messages))]
            self._messages[observation.uid] = message
        return replace(observation, engine=replace(observation.engine, report=report.but(message=message)))

    async def _concealer(self, pod: Body) -> Concealer | None:
        try:
            secrets = await self._secrets(pod)
        except StoreError:
            return None
        if json.dumps(_versions(secrets)) != pod["metadata"]["annotations"].get(_VERSIONS_ANNOTATION):
            return None
        wanted = set(_references(pod["spec"]))
        values = [
            base64.b64decode(value)
            for name, secret in secrets.items()
            for key, value in (secret.get("data") or {}).items()
            if {(name, key), (name, None)} & wanted
        ]
        return Concealer(values) if sum(map(len, values)) <= _MOST_SECRET_BYTES else None

    async def _secrets(self, pod: Body) -> dict[str, Body]:
        """One that does not exist is empty."""
        namespace = pod["metadata"]["namespace"]
        return {
            name: await self._api.get(path_of("v1", "secrets", namespace, name)) or {}
            for name in sorted({name for name, _ in _references(pod["spec"])})
        }


def has_last_lines(pod: Body, observation: EngineObservation) -> bool:
    report = observation.engine.report
    return observation.engine.is_task and bool(report and report.outcome == "Failed" and _message(pod))


def _message(pod: Body) -> str:
    return str(container_state(pod.get("status", {})).get("terminated", {}).get("message", ""))


def _output(pod: Body) -> str:
    """Without the start of a message that was cut, which may be the end of a secret."""
    text, spec = _message(pod), pod["spec"]
    containers = len([*spec["containers"], *spec.get("initContainers", [])])
    if len(text.encode()) < min(_KEPT_BYTES, _POD_BYTES // containers) * 0.9:
        return text
    return "".join(text.split(maxsplit=1)[1:])


def _versions(secrets: dict[str, Body]) -> dict[str, str | None]:
    return {name: each.get("metadata", {}).get("resourceVersion") for name, each in secrets.items()}


def _references(part: Json) -> Iterator[tuple[str, str | None]]:
    """The Secrets that a pod's spec names anywhere, each with a key, or with None for all of its keys."""
    for each in part if isinstance(part, list) else ():
        yield from _references(each)
    for field, value in part.items() if isinstance(part, dict) else ():
        if field in ("secretKeyRef", "secretRef", "secret") and isinstance(value, dict):
            if isinstance(name := value.get("secretName") or value.get("name"), str):
                yield name, value.get("key")
        else:
            yield from _references(value)
