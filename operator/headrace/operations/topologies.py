"""Repairs, updates and deletes a Topology, and acknowledges a breach."""

from headrace.api.resource import Resource
from headrace.api.sla import ACKNOWLEDGED_ANNOTATION, DataSLA
from headrace.api.topology import FIX_ANNOTATION, Topology
from headrace.operations.answer import Answer, CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.edits import applied_edit, edit_to_commit, git_owner
from headrace.operations.lookup import require
from headrace.operations.namespace import read_namespace, topology_named, version_named, versions_of
from headrace.reconcile.topology.survey import survey


async def fix_topology(client: NamespaceClient, name: str) -> Answer:
    topology = await require(client, Topology, name)
    status = topology.status
    if status.pending is None:
        return Answer({"name": name, "fixed": []}, f"the Topology '{name}' has nothing to fix")
    await _annotate(client, topology, FIX_ANNOTATION, status.pending)
    fixed = [each for each in status.issues if each.code in ("JobDeleted", "PipelineVersionChanged")]
    lines = [f"the Topology '{name}' will publish that:", *(f"  {each.message}" for each in fixed)]
    return Answer({"name": name, "fixed": [each.dump() for each in fixed]}, "\n".join(lines))


async def update_jobs(client: NamespaceClient, name: str) -> Answer:
    index, bodies = await read_namespace(client)
    answers = []
    for member in survey(topology_named(index, name).spec, index).members:
        if member.is_behind and member.latest:
            job, latest, body = member.job, member.latest.spec, bodies["Job", member.job.name]
            if owner := git_owner(body):
                pin = {"name": job.spec.pipeline_name, "version": latest.digest}
                answers.append(edit_to_commit(body, owner, {"pipeline": pin}))
                continue
            is_by_digest = str(job.spec.pinned_version).startswith("sha256:")
            spec = {"pipeline": {"version": latest.digest if is_by_digest else latest.version}}
            await client.store.patch(job.key, {"spec": spec})
            answers.append(applied_edit(body, spec, f"is pinned to version {latest.version}"))
    text = "\n".join(each.text for each in answers) or f"no Job of '{name}' is pinned to an earlier version"
    return Answer([each.data for each in answers], text, is_done=all(each.is_done for each in answers))


async def delete_topology(client: NamespaceClient, name: str, version: str | None) -> Answer:
    """Without a version: the Topology and all of them."""
    index, bodies = await read_namespace(client)
    topology = index.get(Topology, name)
    doomed: list[Resource]
    if version is not None:
        revision = version_named(index, name, version)
        if topology and topology.status.version == revision.spec.version and not topology.spec.draft:
            raise CommandError(
                f"version {revision.spec.version} is the present one, and would be published again at once; "
                "set draft: true first, or delete --all"
            )
        doomed = [revision]
    elif topology and (owner := git_owner(bodies["Topology", name])):
        raise CommandError(f"the Topology '{name}' comes from {owner}: remove it there first")
    else:
        # The Topology first, or the operator would publish it anew.
        doomed = [*filter(None, [topology]), *versions_of(index, name)] or [topology_named(index, name)]
    for resource in doomed:
        await client.store.delete(resource.key, resource.metadata.uid or "")
    lines = [f"deleted the {each.kind} '{each.name}'" for each in doomed]
    if topology and topology.status.held and version is None:
        lines.append(f"no longer kept stopped: {', '.join(topology.status.held)}")
    return Answer([each.key._asdict() for each in doomed], "\n".join(lines))


async def acknowledge(client: NamespaceClient, name: str) -> Answer:
    sla = await require(client, DataSLA, name)
    if sla.status.breach is None:
        raise CommandError(
            f"the DataSLA '{name}' is not breached; it is {sla.status.state or 'not yet judged'}"
        )
    await _annotate(client, sla, ACKNOWLEDGED_ANNOTATION, sla.status.breach)
    text = f"the breach of the DataSLA '{name}' since {sla.status.breach} is acknowledged"
    return Answer({"name": name, "acknowledged": sla.status.breach}, text)


async def _annotate(client: NamespaceClient, resource: Resource, annotation: str, value: str) -> None:
    await client.store.patch(resource.key, {"metadata": {"annotations": {annotation: value}}})
