"""What passes between a launcher and an engine, in the same form on both back ends.

From an order to start an engine come its name and what must be mounted. The engine gets its `Launch` as text
and leaves its `Report` as text. In a cluster they travel in an annotation and a termination message, whose
limits shape both encodings.
"""

import base64
import json
import signal
import zlib

from pydantic import ValidationError

from headrace.api.model import Json
from headrace.api.plan import PLAN_FORMAT_VERSION, Launch, Plan, Report
from headrace.reconcile.outcome import StartEngine

_MAX_NAME = 63
DRAIN_SECONDS = 30
# These are sent from outside. Any other signal that ends an engine, such as SIGSEGV, is a crash.
KILL_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
# All the annotations of a pod share 256 KiB. A smaller launch stays readable.
_PACK_ABOVE = 32 * 1024
# The kubelet keeps 4 KiB for each container, and less in a pod of more than three.
_REPORT_BYTES = 2000


def engine_name(order: StartEngine) -> str:
    """The same order always gives the same name, so repeating it starts no second engine."""
    uid = (order.job.metadata.uid or "").replace("-", "")[:10]
    suffix = f"-{uid}-{order.launch.instance}-{order.launch.epoch}"
    # The name is also a pod's hostname.
    return order.job.name.replace(".", "-")[: _MAX_NAME - len(suffix)].rstrip("-") + suffix


def identity_of(order: StartEngine) -> dict[str, Json]:
    """The fields of an `Engine` that the order settles for good."""
    return {
        "job": order.job.name,
        "job_uid": order.job.metadata.uid or "",
        "instance": order.launch.instance,
        "epoch": order.launch.epoch,
        "run_id": order.launch.run.id,
        "version": order.launch.plan.version,
        "restart_hash": order.restart_hash,
        "is_task": order.launch.plan.task is not None,
    }


def needed_secrets(plan: Plan) -> dict[str, list[str]]:
    """For each Secret, the keys that the plan's Connections name."""
    refs = {(ref.name, ref.key) for spec in plan.connections.values() for ref in spec.secrets.values()}
    keys: dict[str, list[str]] = {}
    for name, key in sorted(refs):
        keys.setdefault(name, []).append(key)
    return keys


def needed_claims(plan: Plan) -> list[str]:
    return sorted({spec.config["claimName"] for spec in plan.connections.values() if spec.type == "volume"})


def encode_launch(launch: Launch) -> str:
    text = launch.model_dump_json()
    return text if len(text) <= _PACK_ABOVE else base64.b64encode(zlib.compress(text.encode())).decode()


def decode_launch(text: str) -> Launch:
    fields = json.loads(text if text.startswith("{") else zlib.decompress(base64.b64decode(text)))
    if (found := fields.get("formatVersion")) not in range(1, PLAN_FORMAT_VERSION + 1):
        raise ValueError(
            f"the plan has format {found} and this engine reads up to {PLAN_FORMAT_VERSION}:"
            " use an engine image of the operator's release"
        )
    return Launch.model_validate(fields)


def encode_report(report: Report) -> bytes:
    """Shortens the message until it fits, since a report that is cut off cannot be read at all."""
    while len(encoded := report.model_dump_json().encode()) > _REPORT_BYTES and len(report.message) > 8:
        report = report.but(message=report.message[: len(report.message) * 3 // 4] + "…")
    return encoded


def decode_report(text: str | bytes) -> Report | None:
    try:
        return Report.model_validate_json(text)
    except ValidationError:
        return None
