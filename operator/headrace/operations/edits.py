"""Starts, stops, reruns and resets a Job by editing its spec.

An edit that git or another tool would undo is not made. The answer then holds the edit to commit instead. A
hold is the exception: it is an annotation that no manifest states, so it works on any Job.
"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

import yaml

from headrace.api.job import Job
from headrace.api.last_applied import LAST_APPLIED_ANNOTATION
from headrace.api.resource import GIT_SOURCE_LABEL, HOLD_ANNOTATION
from headrace.control.ports import Body, key_of
from headrace.gitops.trackers import foreign_owner
from headrace.operations.answer import Answer
from headrace.operations.client import NamespaceClient
from headrace.operations.lookup import checkpoints_of, parsed, require_body
from headrace.reconcile.stops import is_held


async def start_job(client: NamespaceClient, name: str) -> Answer:
    return await edit_job(client, name, {"state": "Running"}, "is to run")


async def stop_job(client: NamespaceClient, name: str) -> Answer:
    return await edit_job(client, name, {"state": "Stopped"}, "is to drain and stop")


async def rerun_job(client: NamespaceClient, name: str) -> Answer:
    return await edit_job(client, name, {"runToken": new_token()}, "is to run again")


async def reset_job(client: NamespaceClient, name: str) -> Answer:
    return await edit_job(client, name, {"resetToken": new_token()}, "is to start over")


async def reset_tables(client: NamespaceClient, name: str, tables: Sequence[str]) -> Answer:
    token = new_token()
    edit = {"resetTables": dict.fromkeys(tables, token), "runToken": token}
    return await edit_job(client, name, edit, f"is to sync {', '.join(tables)} anew")


async def edit_job(client: NamespaceClient, name: str, spec: Body, effect: str) -> Answer:
    body = await require_body(client, "Job", name)
    if spec == {"state": body["spec"].get("state", "Running")}:
        answer = applied_edit(body, {}, f"already has state: {spec['state']}")
    elif owner := git_owner(body) or ("resetToken" in spec and _reset_token_owner(body)):
        return edit_to_commit(body, owner, spec)
    else:
        body = await client.store.patch(key_of(body), {"spec": spec})
        answer = applied_edit(body, spec, effect)
    if spec.get("state") != "Stopped" and (brake := _brake(parsed(Job, body))):
        # Only an engine can reach the source, so what a reset drops there waits for the next one.
        specs = (await checkpoints_of(client, name)).specs if "resetToken" in spec else []
        left = "".join(f"\nUntil then, {text}" for each in specs for text in each.state.left_behind)
        return Answer(answer.data, f"{answer.text}, but {brake}{left}")
    return answer


async def set_hold(client: NamespaceClient, name: str, reason: str | None) -> Answer:
    body = await require_body(client, "Job", name)
    patch = {"metadata": {"annotations": {HOLD_ANNOTATION: reason}}}
    await client.store.patch(key_of(body), patch)
    effect = "is released" if reason is None else "is held until `headrace release`"
    return Answer(_data(body, patch, applied=True), f"the Job '{name}' {effect}")


def new_token() -> str:
    # The letter keeps YAML from reading it as a time or a number.
    return f"t{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"


def git_owner(body: Body) -> str | None:
    source = body["metadata"].get("labels", {}).get(GIT_SOURCE_LABEL)
    return f"the GitSource '{source}'" if source else foreign_owner(body)


def edit_to_commit(body: Body, owner: str, spec: Body, how: str = "Set this in its manifest") -> Answer:
    key = key_of(body)
    lines = [f"# Nothing was changed: the {key.kind} '{key.name}' comes from {owner}.", f"# {how}:"]
    if spec.get("state") == "Stopped":
        lines.insert(1, f"# To stop it at once: headrace hold {key.name}")
    lines.append(yaml.safe_dump({"spec": spec}, sort_keys=False, allow_unicode=True).rstrip())
    data = _data(body, {"spec": spec}, applied=False) | {"managedBy": owner}
    return Answer(data, "\n".join(lines), is_done=False)


def applied_edit(body: Body, spec: Body, effect: str) -> Answer:
    key = key_of(body)
    return Answer(_data(body, {"spec": spec}, applied=True), f"the {key.kind} '{key.name}' {effect}")


def _data(body: Body, edit: Body, *, applied: bool) -> Body:
    return {**key_of(body)._asdict(), "applied": applied, "edit": edit}


def _reset_token_owner(body: Body) -> str | None:
    """The next apply of a manifest with a resetToken would put that one back, or conflict with ours."""
    metadata = body["metadata"]
    last_applied = json.loads(metadata.get("annotations", {}).get(LAST_APPLIED_ANNOTATION, "{}"))
    appliers = (entry for entry in metadata.get("managedFields", []) if entry["operation"] == "Apply")
    is_stated = "resetToken" in last_applied.get("spec", {}) or any(
        "f:resetToken" in entry.get("fieldsV1", {}).get("f:spec", {}) for entry in appliers
    )
    return "a manifest whose own resetToken the next apply would put back" if is_stated else None


def _brake(job: Job) -> str | None:
    if is_held(job):
        return f"it is held until `headrace release {job.name}`"
    if job.spec.state == "Stopped":
        return f"it is stopped until `headrace start {job.name}`"
    return "it has 0 instances" if job.spec.instances == 0 else None
