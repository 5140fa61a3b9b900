"""A Pipeline's versions: listing, comparing, and going back to one."""

from typing import NamedTuple

from headrace.analysis.diff import diff_pipelines, pipeline_digest
from headrace.api.job import Job
from headrace.api.pipeline import Difference, Pipeline, PipelineSpec
from headrace.api.resource import MESSAGE_ANNOTATION
from headrace.api.revision import Revision
from headrace.control.ports import key_of
from headrace.operations.answer import Answer, CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.edits import applied_edit, edit_to_commit, git_owner
from headrace.operations.lookup import find, parsed, require, require_body, revisions_of
from headrace.reconcile.revisions import find_revision


class Version(NamedTuple):
    revision: Revision
    # The Jobs whose status shows this version.
    jobs: list[str]


class Comparison(NamedTuple):
    # What each side is, such as "version 3" or "the spec".
    before: str
    after: str
    differences: list[Difference]


async def read_history(client: NamespaceClient, name: str) -> Job | list[Version]:
    """A Pipeline's versions, oldest first. For a Job's name it is the Job, whose status lists its runs."""
    kind, name = await _resolve(client, name)
    if kind == "Job":
        return await require(client, Job, name)
    history = await _published(client, name)
    users: dict[int | None, list[str]] = {}
    for body in await client.store.list("Job", client.namespace):
        if (body["spec"].get("pipeline") or {}).get("name") == name:
            users.setdefault(body.get("status", {}).get("version"), []).append(key_of(body).name)
    return [Version(each, users.get(each.spec.version, [])) for each in history]


async def compare_versions(
    client: NamespaceClient, name: str, before: str | None, after: str | None
) -> Comparison:
    name = name.removeprefix("pipeline/")
    history = await revisions_of(client, name)
    if after is not None:
        newer = _version(history, after, name)
        new_title, new = f"version {newer.spec.version}", _content(newer)
    else:
        new_title, new = "the spec", (await require(client, Pipeline, name)).spec
        if history and history[-1].spec.digest == pipeline_digest(new):
            new_title = f"version {history[-1].spec.version}"
            history = history if before else history[:-1]
    older = _version(history, before, name) if before else next(reversed(history), None)
    old_title = f"version {older.spec.version}" if older else "nothing"
    return Comparison(old_title, new_title, diff_pipelines(_content(older) if older else None, new))


async def roll_back(client: NamespaceClient, name: str, to: str | None) -> Answer:
    kind, name = await _resolve(client, name)
    return await (_pin_job if kind == "Job" else _publish_again)(client, name, to)


async def _publish_again(client: NamespaceClient, name: str, to: str | None) -> Answer:
    body = await require_body(client, "Pipeline", name)
    current, history = parsed(Pipeline, body).spec, await _published(client, name)
    # After an edit that was never published, the version before it is the latest one.
    others = [each for each in history if each.spec.digest != pipeline_digest(current)]
    revision = _version(history, to, name) if to else _latest_of(others, name)
    content = _content(revision).but(history_limit=current.history_limit)
    spec, version = content.model_dump(mode="json", exclude_defaults=True), revision.spec.version
    if owner := git_owner(body):
        return edit_to_commit(body, owner, spec, f"Revert to version {version}, whose whole spec is")
    annotations = body["metadata"].get("annotations", {}) | {MESSAGE_ANNOTATION: f"Back to version {version}"}
    await client.store.replace(
        body | {"spec": spec, "metadata": body["metadata"] | {"annotations": annotations}}
    )
    return applied_edit(body, spec, f"has the content of version {version} again; mend its manifest too")


async def _pin_job(client: NamespaceClient, name: str, to: str | None) -> Answer:
    body = await require_body(client, "Job", name)
    job = parsed(Job, body)
    if job.spec.task:
        raise CommandError(f"the Job '{name}' runs a task, which has no versions. Revert its manifest")
    pipeline = job.spec.pipeline_name
    history = await _published(client, pipeline)
    earlier = [
        each for each in history if each.spec.version < (job.status.version or history[-1].spec.version)
    ]
    revision = (_version(history, to, pipeline) if to else _latest_of(earlier, pipeline)).spec
    if owner := git_owner(body):
        # A number means something only in this namespace, and git may serve others.
        return edit_to_commit(body, owner, {"pipeline": {"name": pipeline, "version": revision.digest}})
    spec = {"pipeline": {"version": revision.version}}
    await client.store.patch(job.key, {"spec": spec})
    return applied_edit(body, spec, f"is pinned to version {revision.version}")


async def _resolve(client: NamespaceClient, name: str) -> tuple[str, str]:
    """A bare name is a Pipeline's, unless only a Job has it."""
    kind, slash, rest = name.partition("/")
    if slash and kind.lower() in ("job", "hjob", "pipeline", "hpipe"):
        return "Job" if kind.lower().endswith("job") else "Pipeline", rest
    jobs = {key_of(body).name for body in await client.store.list("Job", client.namespace)}
    return "Job" if name in jobs and await find(client, Pipeline, name) is None else "Pipeline", name


async def _published(client: NamespaceClient, name: str) -> list[Revision]:
    if history := await revisions_of(client, name):
        return history
    await require_body(client, "Pipeline", name)
    raise CommandError(f"the Pipeline '{name}' has no published version")


def _version(history: list[Revision], pin: str, name: str) -> Revision:
    if found := find_revision(history, pin):
        return found
    kept = ", ".join(str(each.spec.version) for each in history) or "none"
    raise CommandError(f"the Pipeline '{name}' has no version {pin}; it has: {kept}")


def _latest_of(candidates: list[Revision], name: str) -> Revision:
    if not candidates:
        raise CommandError(f"the Pipeline '{name}' has no earlier version")
    return candidates[-1]


def _content(revision: Revision) -> PipelineSpec:
    if revision.spec.pipeline is None:
        raise CommandError(f"the Revision '{revision.name}' holds no pipeline")
    return revision.spec.pipeline
