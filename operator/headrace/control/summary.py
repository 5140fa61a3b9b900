"""Everything in a store, and how each resource stands. It reads plain dicts, so a broken one shows too."""

from collections.abc import Iterable
from dataclasses import dataclass

from headrace.api.kinds import KINDS
from headrace.control.ports import Body, Store


@dataclass(frozen=True)
class Standing:
    # Ready, Waiting, Stalled, or Stored while no reconciler has spoken.
    verdict: str
    message: str = ""

    @property
    def is_ready(self) -> bool:
        return self.verdict == "Ready"


async def everything(store: Store, namespace: str | None = None, kinds: Iterable[str] = KINDS) -> list[Body]:
    bodies = [body for kind in kinds for body in await store.list(kind, namespace)]
    for body in bodies:
        body["metadata"].pop("managedFields", None)
    return bodies


def standing(body: Body) -> Standing:
    status = body.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    if "Ready" not in conditions:
        return Standing("Stored")
    if status.get("observedGeneration") != body["metadata"]["generation"]:
        return Standing("Waiting", "the latest edit has not been reconciled")
    message = conditions["Ready"].get("message", "")
    if conditions.get("Stalled", {}).get("status") == "True":
        return Standing("Stalled", message)
    return Standing("Ready" if conditions["Ready"]["status"] == "True" else "Waiting", message)
