"""The engine's CheckpointStore in a cluster.

It makes two kinds of request, with the standard library: importing the Kubernetes client would take
longer than all the rest of an engine's start.
"""

import http.client
import json
import os
import ssl
import time
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from headrace.api.checkpoint import Checkpoint, checkpoint_name
from headrace.api.resource import API_VERSION
from headrace.engines.checkpoint.store import ConflictError, UnavailableError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT_SECONDS = 10
_LONGEST_WAIT_SECONDS = 30


@dataclass(frozen=True)
class PodIdentity:
    host: str
    port: int
    # Holds `ca.crt` and `token`.
    folder: Path = SERVICE_ACCOUNT

    @classmethod
    def of_this_pod(cls) -> "PodIdentity":
        try:
            return cls(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))
        except KeyError as missing:
            raise UnavailableError(f"this is not a pod: {missing} is not set") from None


class KubeCheckpoints:
    def __init__(self, identity: PodIdentity, namespace: str, job: str) -> None:
        self._identity = identity
        self._path = f"/apis/{API_VERSION}/namespaces/{namespace}/{Checkpoint.plural}"
        self._job = job

    def load(self, instance: int) -> Checkpoint | None:
        name = checkpoint_name(self._job, instance)
        status, answer = self._request("GET", name)
        # Only the API server's own word on this very name means that there is no such Checkpoint.
        if status == HTTPStatus.NOT_FOUND and f'"name":"{name}"'.encode() in answer:
            return None
        return _checkpoint(status, answer)

    def swap(self, checkpoint: Checkpoint) -> Checkpoint:
        status, answer = self._request("PUT", checkpoint.name, json.dumps(checkpoint.dump()))
        if status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            raise ConflictError(_message(status, answer))
        return _checkpoint(status, answer)

    def _request(self, method: str, name: str, body: str | None = None) -> tuple[int, bytes]:
        host, port, folder = self._identity.host, self._identity.port, self._identity.folder
        try:
            # The kubelet replaces both files while the pod runs.
            token = (folder / "token").read_text(encoding="ascii").strip()
            context = ssl.create_default_context(cafile=folder / "ca.crt")
            # As kubectl does. From 3.13 on, Python would refuse the authority of an older cluster.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            with closing(
                http.client.HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=context)
            ) as link:
                link.request(method, f"{self._path}/{name}", body, headers)
                response = link.getresponse()
                answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise UnavailableError(f"the API server at {host}:{port} did not answer: {error}") from None
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            # The caller tries again.
            time.sleep(min(asked_wait(response.getheader("Retry-After")), _LONGEST_WAIT_SECONDS))
        return response.status, answer


def asked_wait(retry_after: str | None) -> int:
    """The API server gives Retry-After in seconds."""
    return int(retry_after) if retry_after and retry_after.isdecimal() else 0


def _checkpoint(status: int, answer: bytes) -> Checkpoint:
    if status != HTTPStatus.OK:
        raise UnavailableError(_message(status, answer))
    return Checkpoint.model_validate_json(answer)


def _message(status: int, answer: bytes) -> str:
    try:
        return str(json.loads(answer)["message"])
    except (ValueError, KeyError, TypeError):
        return f"the API server answered {status}"
