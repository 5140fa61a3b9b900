"""The client, on a real API server under the real operator, and on a state of `headrace up`."""

import asyncio

import pytest

from headrace.api.request import request_texts
from headrace.sdk import (
    Client,
    ConnectionBuilder,
    DataSLA,
    DataSlaBuilder,
    Job,
    JobBuilder,
    Pipeline,
    PipelineBuilder,
    SdkError,
    Topology,
    TopologyBuilder,
)
from tests.support.folder import Folder
from tests.support.live import namespaces  # noqa: F401

LAKE = ConnectionBuilder("volume", claim_name="lake").build("lake")


def copying(name, source, target, code=None):
    builder = PipelineBuilder()
    reader = builder.add_stage("files.read", "in", connection="lake", path=source)
    if code:
        reader = reader >> builder.add_stage("python", code=code)
    reader >> builder.add_stage("files.write", "out", connection="lake", path=target)
    return builder.build(name)


def client_of(kube):
    return Client(namespace=kube.name, kubeconfig=kube.cluster.kubeconfig)


def nodes(topology):
    return {node.id for node in topology.status.nodes}


def test_the_life_of_a_topology(namespaces, tmp_path):  # noqa: F811
    client, other = (client_of(each.kube) for each in namespaces)
    witness = tmp_path / "ran"
    code = f"open({str(witness)!r}, 'w').close()\ndef transform(record, emit): emit(record)"
    first, second = copying("a", "zero", "one"), copying("b", "one", "two", code)
    pinned, following = JobBuilder(first, version=1).build("a"), JobBuilder(second).build("b")
    topology = TopologyBuilder(auto_fix=False).add_job(pinned).build("t")
    client.publish(topology, pinned, following, first, second, LAKE, message="First")
    assert nodes(client.wait(topology)) == {"job/a", "volume://lake/zero", "volume://lake/one"}
    assert [each.name for each in client.list(Topology)] == ["t"]

    client.publish(TopologyBuilder().import_topology(client.get(Topology, "t")).add_job(following).build())
    assert "volume://lake/two" in nodes(client.wait(topology))

    builder = PipelineBuilder().import_pipeline(client.get(Pipeline, "a"))
    builder.stages["out"].set(path="moved")
    client.publish(builder.build(), message="Move the output")
    client.wait(topology, lambda now: now.status.new_pipeline_version_available)
    assert [(each.version, each.message) for each in client.versions(first)] == [
        (1, "First"),
        (2, "Move the output"),
    ]

    slas = [
        DataSlaBuilder(
            topology=topology, job=pinned, metric="ThroughputRate", min=least, enabled=False
        ).build(name)
        for name, least in (("fast", 1000), ("moving", 1))
    ]
    client.publish(*slas)
    client.activate(*slas)
    client.deactivate(slas[1])
    client.wait(slas[0], lambda now: now.status.state != "Inactive")
    client.wait(slas[1], lambda now: now.status.state == "Inactive")
    assert [each.name for each in client.data_slas(topology)] == ["fast", "moving"]

    assert client.export_topologies(tmp_path / "all.zip") == ["the PersistentVolumeClaim 'lake'"]
    (imported,) = other.import_topologies(tmp_path / "all.zip")
    assert nodes(other.wait(imported)) == nodes(client.get(Topology, "t"))
    assert other.get(Job, "a").spec.pipeline.version == client.versions(first)[0].digest

    assert client.update_jobs(topology) == ["a"]
    waiting = client.wait(topology, lambda now: now.status.pending)
    assert "PipelineVersionChanged" in [issue.code for issue in waiting.status.issues]
    assert len(client.fix(topology)) == 1
    client.wait(topology, lambda now: "volume://lake/moved" in nodes(now))

    client.stop(topology)
    client.wait(topology, lambda now: now.status.state == "Stopped")
    client.wait(following, lambda now: now.status.phase == "Stopped")
    client.start(topology)
    client.wait(following, lambda now: now.status.phase != "Stopped")

    client.publish(TopologyBuilder().import_topology(client.get(Topology, "t")).delete_node(pinned).build())
    assert nodes(client.wait(topology)) == {"job/b", "volume://lake/one", "volume://lake/two"}
    before = [each.version for each in client.versions(topology)]
    client.delete_version(topology, 1)
    assert [each.version for each in client.versions(topology)] == before[1:]
    client.delete(*slas, topology, pinned)
    assert (client.list(DataSLA), client.list(Topology), client.versions(topology)) == ([], [], [])
    assert [each.name for each in client.list(Job)] == ["b"]
    # No pod runs here, so only the operator could have run the code.
    assert not witness.exists()


def test_publishing_again_neither_starts_nor_resets_nor_releases(kube):
    client, job = client_of(kube), JobBuilder("p").build("j", labels={"old": "a"})
    client.publish(job.but(spec=job.spec.but(reset_token="a")))
    client.stop(job)
    client.reset(job)
    client.hold(job, "mine")
    asked = client.get(Job, "j").metadata.annotations
    client.publish(JobBuilder("p", instances=2).build("j", labels={"new": "a"}))
    (now,) = client.list(Job, {"new": "a"})
    assert (len(request_texts(asked)), asked["headrace.dev/hold"]) == (1, "mine")
    assert (now.spec.instances, now.spec.state, now.spec.reset_token) == (2, "Stopped", "a")
    assert (now.metadata.labels, now.metadata.annotations) == ({"new": "a"}, asked)


def test_what_comes_from_git_is_left_alone(kube):
    client, job = client_of(kube), JobBuilder("p").build("j")
    client.publish(job)
    kube.kubectl("label", "hjob", "j", "headrace.dev/git-source=repo")
    for act in (
        lambda: client.publish(LAKE, job),
        lambda: client.stop(job),
        lambda: client.delete(job),
    ):
        with pytest.raises(SdkError, match="the GitSource 'repo'"):
            act()
    client.rerun(job)
    assert (kube.list("hconn"), kube.get("hjob", "j")["metadata"]["generation"]) == ([], 1)
    with pytest.raises(SdkError, match="is the operator running"):
        client.wait(job, timeout=0)


def test_without_a_cluster_it_says_so_even_in_a_notebook():
    async def cell():
        Client().list(Job)

    with pytest.raises(SdkError, match="state"):
        asyncio.run(cell())


@pytest.mark.slow
def test_it_runs_a_job_under_headrace_up(tmp_path):
    folder = Folder(tmp_path)
    folder.write()
    folder.land(1)
    with folder.up():
        client = Client(state=tmp_path)
        job = client.wait(client.get(Job, "copy"), lambda now: now.status.phase == "Succeeded")
        folder.land(2)
        client.rerun(job)
        folder.await_delivery([(1, "a"), (2, "a")])
