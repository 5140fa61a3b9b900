"""How a resource stands, for `status`, the page, the metrics, the SDK and every command that waits.

It goes by kstatus: the Ready and Stalled conditions count only if they describe the latest edit. It reads
plain dicts, so a resource that does not parse has a health too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from headrace.api.job import Job
from headrace.api.kinds import KINDS
from headrace.api.request import request_texts
from headrace.control.ports import Body, Store
from headrace.reconcile.messages import describe_failure


@dataclass(frozen=True)
class Health:
    # Stored means that no reconciler has seen it yet.
    verdict: Literal["Ready", "Waiting", "Stalled", "Stored"]
    message: str = ""

    @property
    def is_ready(self) -> bool:
        return self.verdict == "Ready"


def health_of(body: Body) -> Health:
    status = body.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    if "Ready" not in conditions:
        return Health("Stored")
    if status.get("observedGeneration") != body["metadata"]["generation"]:
        return Health("Waiting", "the latest edit has not been reconciled")
    if has_unseen_request(body) and conditions["Ready"]["reason"] not in ("Invalid", "InternalError"):
        return Health("Waiting", "the latest request has not been seen")
    message = conditions["Ready"].get("message", "")
    if conditions.get("Stalled", {}).get("status") == "True":
        return Health("Stalled", message)
    return Health("Ready" if conditions["Ready"]["status"] == "True" else "Waiting", message)


def has_unseen_request(body: Body) -> bool:
    """A request is no edit, so the generation does not tell of it."""
    seen = {each["id"] for each in body.get("status", {}).get("requests", [])}
    return body["kind"] == "Job" and not seen.issuperset(
        request_texts(body["metadata"].get("annotations", {}))
    )


def phase_of(body: Body) -> str:
    """The kind's own word for what it is doing, if it has one."""
    return str(body.get("status", {}).get("state" if body["kind"] == "DataSLA" else "phase", ""))


def job_summary(job: Job, health: Health) -> tuple[str, str]:
    """A Job's health and phase as one word, with its message. A failure outranks a stall."""
    status = job.status
    if status.failures:
        return "Failed" if status.phase == "Failed" else "Retrying", describe_failure(status.failures[0])
    is_stalled = health.verdict == "Stalled" and status.phase != "Failed"
    return "Stalled" if is_stalled else status.phase, health.message


def without_offsets(body: Body) -> Body:
    """They are most of a Checkpoint's size, and may hold a value that a mask covers."""
    for name in ("payload", "packed") if body["kind"] == "Checkpoint" else ():
        body["spec"].get("state", {}).pop(name, None)
    return body


async def list_all(store: Store, namespace: str | None = None, kinds: Iterable[str] = KINDS) -> list[Body]:
    bodies = [body for kind in kinds for body in await store.list(kind, namespace)]
    for body in bodies:
        body["metadata"].pop("managedFields", None)
    return bodies
