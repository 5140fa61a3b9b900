"""The operator on a real API server that has no node: what needs no running pod."""

import asyncio
import json
import signal
from datetime import UTC, datetime, timedelta

import pytest

from headrace.backends.kube.api import path_of
from headrace.control.loop import metrics
from tests.support.command import HEADRACE
from tests.support.manifests import job, manifest, pipeline, ready
from tests.support.replicas import Operator
from tests.support.waiting import eventually, until


def test_one_replica_leads_until_it_is_killed_stopped_or_deposed(kube, replica):
    def holder():
        return kube.get("lease", "headrace")["spec"].get("holderIdentity")

    kube.apply(pipeline())
    first = replica()
    eventually(first.leads)
    second = replica()
    eventually(lambda: second.ask("/readyz") == second.ask("/healthz") == "ok\n")
    eventually(lambda: kube.list("events", None))
    assert not second.leads()
    assert 'headrace_reconcile_total{kind="Pipeline",result="success"}' in first.ask("/metrics")
    [published] = [line for line in first.lines() if line.get("reason") == "Published"]
    assert (published["kind"], published["namespace"], published["name"]) == ("Pipeline", kube.name, "copy")

    first.process.kill()
    eventually(second.leads)
    kube.apply(job("a"))
    eventually(lambda: kube.list("pods"))
    second.process.send_signal(signal.SIGTERM)
    assert second.process.wait(30) == 0
    assert not holder()
    assert [line for line in second.lines() if line["level"] != "info" and "reason" not in line] == []

    third = replica()
    eventually(third.leads)
    kube.patch("lease", "headrace", {"spec": {"holderIdentity": "another"}})
    assert third.process.wait(30) == 1
    assert holder() == "another"
    assert len(kube.list("pods")) == 1


async def forever(*_):
    await asyncio.Event().wait()


async def test_operator_killed_between_creating_a_pod_and_writing_status(kube, kubernetes, monkeypatch):
    async def start_and_die(order):
        await start(order)
        started.set()
        await forever()

    started, start = asyncio.Event(), kubernetes.launcher.start
    kube.apply(pipeline(), job("a"))
    with monkeypatch.context() as patched:
        patched.setattr(kubernetes.launcher, "start", start_and_die)
        async with Operator(kubernetes):
            await until(started.is_set)
    [pod] = kube.list("pods")
    assert kube.get("hjob", "a")["status"]["instances"] == 0

    async with Operator(kubernetes) as operator:
        await until(lambda: operator.job("a").get("status", {}).get("instances") == 1)
        await operator.rests()
    assert [each["metadata"]["uid"] for each in kube.list("pods")] == [pod["metadata"]["uid"]]
    assert kube.get("hckpt", "a-0")["spec"]["epoch"] == int(pod["metadata"]["name"].rpartition("-")[2])


async def test_100_settled_resources_are_left_alone_even_by_a_restarted_operator(kube, kubernetes):
    def writes():
        return sum(
            sample.value for sample in metrics.WRITES.collect()[0].samples if sample.name.endswith("total")
        )

    def versions():
        return {
            each["metadata"]["uid"]: each["metadata"]["resourceVersion"]
            for each in kube.list("headrace,pods")
        }

    manifests = [pipeline(f"p{n}") for n in range(50)] + [job(f"j{n}", f"p{n}") for n in range(50)]
    kube.apply(*manifests)
    async with Operator(kubernetes) as operator:
        for number in range(50):
            await operator.reports(f"j{number}", "Unschedulable")
        await operator.rests()
    before, written = versions(), writes()

    async with Operator(kubernetes) as operator:
        await operator.rests()
        await operator.controller.relist()
        operator.controller.reconsider()
        await operator.rests()
    assert (versions(), writes()) == (before, written)
    assert len(kube.list("pods")) == 50
    assert {each["metadata"]["generation"] for each in kube.list("hjob,hpipe")} == {1}
    assert not any("finalizers" in each["metadata"] for each in kube.list("headrace,pods"))
    assert kube.kubectl("diff", "-f", "-", stdin="\n---\n".join(map(json.dumps, manifests))) == ""


async def test_a_watch_stays_open_but_silent_and_a_pod_is_deleted_meanwhile(kube, kubernetes):
    kubernetes.store.watch = kubernetes.launcher.watch = forever
    kube.apply(pipeline(), job("a"))
    async with Operator(kubernetes, relist_seconds=0.5) as operator:
        await operator.reports("a", "Unschedulable")
        [pod] = kube.list("pods")
        kube.delete("pod", pod["metadata"]["name"])
        kube.delete("hpipe", "copy")
        kube.apply(job("b"))
        await operator.reports("b", "PipelineNotFound")
        await operator.reports("a", "PipelineNotFound")
        await until(lambda: operator.job("a")["status"]["instances"] == 0)


async def test_names_of_63_and_253_characters_that_differ_only_at_the_end(kube, kubernetes):
    jobs = {"j" * 62 + end: "p" * 62 + end for end in "ab"}
    kube.apply(*(each for name, of in jobs.items() for each in (pipeline(of), job(name, of))))
    async with Operator(kubernetes) as operator:
        for name in jobs:
            await operator.reports(name, "Unschedulable")
    assert {each["metadata"]["labels"]["headrace.dev/job"] for each in kube.list("pods")} == jobs.keys()
    assert len(kube.list("roles")) == len(kube.list("hckpt")) == len(kube.list("hrev")) == 2
    for too_long in (job("j" * 253), pipeline("p" * 253)):
        with pytest.raises(AssertionError, match="at most 63 characters"):
            kube.apply(too_long)


async def test_a_pod_that_is_refused_shows_in_the_status_and_a_corrected_spec_applies(kube, kubernetes):
    def with_engine(name, **container):
        return job(name, podTemplate={"spec": {"containers": [{"name": "engine", **container}]}})

    privileged = {"allowPrivilegeEscalation": True}
    kube.apply(
        pipeline(), with_engine("a", securityContext=privileged), with_engine("b", resorces={}), job("c")
    )
    async with Operator(kubernetes) as operator:
        assert "enginePolicy.privileged" in await operator.reports("a", "ChangeRefused")
        assert "resorces" in await operator.reports("b", "ChangeRefused")
        await operator.reports("c", "Unschedulable")
        kube.apply(with_engine("a", resources={"limits": {"memory": "128Mi"}}))
        await operator.reports("a", "Unschedulable")


async def test_a_missing_secret_key_or_claim_is_named(kube, kubernetes):
    kube.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"user": "hunter"}}
    )
    assert await kubernetes.launcher.secret_keys(kube.name, "db") == {"user"}
    assert await kubernetes.launcher.secret_keys(kube.name, "other") is None
    kube.apply(manifest("Connection", "lake", {"type": "volume", "config": {"claimName": "lake"}}))
    async with Operator(kubernetes) as operator:
        await operator.rests()
    assert ready(kube.get("hconn", "lake"))["reason"] == "ClaimNotFound"


async def test_an_engine_on_an_unreachable_node_is_fenced_and_replaced(kube, kubernetes, api):
    kube.apply(pipeline(), job("a"))
    async with Operator(kubernetes) as operator:
        await operator.reports("a", "Unschedulable")
        [lost] = await kubernetes.launcher.list(kube.name)
        # What the node controller leaves of a running pod's status, a moment before the minute is up.
        since = f"{datetime.now(UTC) - timedelta(seconds=58):%Y-%m-%dT%H:%M:%SZ}"
        conditions = [
            {"type": "Ready", "status": "False", "lastTransitionTime": since},
            {"type": "ContainersReady", "status": "True"},
        ]
        path = path_of("v1", "pods", kube.name, lost.engine.name) + "/status"
        await api.request(
            "PATCH", path, {"status": {"conditions": conditions}}, "application/strategic-merge-patch+json"
        )
        await until(lambda: operator.controller.cache.get(lost.key) is None)
        await operator.reports("a", "Unschedulable")
    [successor] = await kubernetes.launcher.list(kube.name)
    assert kube.get("hckpt", "a-0")["spec"]["epoch"] == successor.engine.epoch > lost.engine.epoch


def test_status_reads_a_cluster(kube):
    kube.apply(pipeline(), job("a"))
    command = [*HEADRACE, "status", "-n", kube.name, "-o", "json"]
    listing = json.loads(kube.cluster.run(*command))
    assert (listing["kind"], [each["kind"] for each in listing["items"]]) == ("List", ["Pipeline", "Job"])
