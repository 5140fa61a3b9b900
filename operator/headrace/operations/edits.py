"""Starts and stops a Job by editing its spec, and holds it.

An edit that git or another tool would undo is not made. The answer then holds the edit to commit instead. A
hold is the exception: it is an annotation that no manifest states, so it works on any Job.
"""

from datetime import UTC, datetime

import yaml

from headrace.api.job import Job
from headrace.api.resource import GIT_SOURCE_LABEL, HOLD_ANNOTATION
from headrace.control.ports import Body, key_of
from headrace.gitops.trackers import foreign_owner
from headrace.operations.answer import Answer
from headrace.operations.client import NamespaceClient
from headrace.operations.lookup import parsed, require_body
from headrace.reconcile.stops import is_held


async def start_job(client: NamespaceClient, name: str) -> Answer:
    return await edit_job(client, name, {"state": "Running"}, "is to run")


async def stop_job(client: NamespaceClient, name: str) -> Answer:
    return await edit_job(client, name, {"state": "Stopped"}, "is to drain and stop")


async def edit_job(client: NamespaceClient, name: str, spec: Body, effect: str) -> Answer:
    body = await require_body(client, "Job", name)
    if spec == {"state": body["spec"].get("state", "Running")}:
        answer = applied_edit(body, {}, f"already has state: {spec['state']}")
    elif owner := git_owner(body):
        return edit_to_commit(body, owner, spec)
    else:
        body = await client.store.patch(key_of(body), {"spec": spec})
        answer = applied_edit(body, spec, effect)
    if spec.get("state") != "Stopped" and (brake := brake_of(parsed(Job, body))):
        return Answer(answer.data, f"{answer.text}, but {brake}")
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


def brake_of(job: Job) -> str | None:
    if is_held(job):
        return f"it is held until `headrace release {job.name}`"
    if job.spec.state == "Stopped":
        return f"it is stopped until `headrace start {job.name}`"
    return "it has 0 instances" if job.spec.instances == 0 else None
