"""Stores a resource, in the same way on both back ends."""

from collections.abc import Sequence

from headrace.api.resource import MESSAGE_ANNOTATION, Resource
from headrace.control.ports import Body, ConflictError, key_of
from headrace.operations.answer import CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.edits import git_owner
from headrace.operations.export import portable
from headrace.sdk.manifests import manifest_of

# Commands set these. A manifest that is silent on them must neither start nor reset anything.
_OPERATED = ("state", "runToken", "resetToken", "resetTables", "enabled")
# A Pipeline that came before its Revisions would take their numbers.
_ORDER = ("Revision", "Connection", "Pipeline", "Job", "Topology", "DataSLA", "GitSource")
_ATTEMPTS = 10


async def publish(client: NamespaceClient, resources: Sequence[Resource], message: str | None) -> None:
    manifests = [_placed(each, client.namespace, message) for each in resources]
    for manifest in manifests:
        _check_writable(manifest, await client.store.get(key_of(manifest)))
    for manifest in sorted(manifests, key=lambda each: _ORDER.index(each["kind"])):
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                await _store(client, manifest)
                break
            except ConflictError:
                if not attempts_left:
                    raise


def refuse_if_from_git(body: Body) -> None:
    if owner := git_owner(body):
        key = key_of(body)
        raise CommandError(f"the {key.kind} '{key.name}' comes from {owner}: change it there")


def _placed(resource: Resource, namespace: str, message: str | None) -> Body:
    manifest = manifest_of(resource)
    annotations = manifest["metadata"].setdefault("annotations", {})
    # An imported message told of the version before.
    annotations.pop(MESSAGE_ANNOTATION, None)
    if message and resource.kind in ("Pipeline", "Topology"):
        annotations[MESSAGE_ANNOTATION] = message
    manifest["metadata"]["namespace"] = namespace
    return manifest


def _check_writable(manifest: Body, current: Body | None) -> None:
    if current and current["kind"] != "Revision":
        refuse_if_from_git(current)
    elif current and current["spec"]["digest"] != manifest["spec"]["digest"]:
        spec = current["spec"]
        raise CommandError(f"the Pipeline '{spec['name']}' has another version {spec['version']} here")


async def _store(client: NamespaceClient, manifest: Body) -> None:
    current = await client.store.get(key_of(manifest))
    if current is None:
        await client.store.create(manifest)
    elif current["kind"] != "Revision":
        await client.store.replace(_merged(current, manifest))


def _merged(current: Body, manifest: Body) -> Body:
    """The manifest's spec and labels. Others' annotations stay, a hold among them."""
    stored, stated = current["metadata"], manifest["metadata"]
    users = portable(current)["metadata"].get("labels", {})
    labels = {name: value for name, value in stored.get("labels", {}).items() if name not in users}
    notes = {
        name: value for name, value in stored.get("annotations", {}).items() if name != MESSAGE_ANNOTATION
    }
    marks = {"labels": labels | stated.get("labels", {}), "annotations": notes | stated["annotations"]}
    operated = {name: current["spec"][name] for name in _OPERATED if name in current["spec"]}
    return {**current, "metadata": stored | marks, "spec": operated | manifest["spec"]}
