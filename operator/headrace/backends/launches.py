"""What both back ends derive from an order to start an engine."""

import signal

from headrace.api.model import Json
from headrace.api.plan import Plan
from headrace.reconcile.outcome import StartEngine

_MAX_NAME = 63
DRAIN_SECONDS = 30
# These are sent from outside. Any other signal that ends an engine, such as SIGSEGV, is a crash.
KILL_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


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
