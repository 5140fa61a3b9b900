"""Several operators on one API server, each with the namespaces that carry its label."""

import asyncio
import secrets
import subprocess
from contextlib import suppress

import pytest

from headrace.backends.kube.election import Election, lease_path
from headrace.backends.kube.shard import CLAIM, Shard
from headrace.control.ports import StoreError
from tests.support.command import HEADRACE
from tests.support.manifests import job, pipeline
from tests.support.namespace import Namespace
from tests.support.waiting import eventually, until


@pytest.fixture
def shards():
    """Two names that no other test's namespaces carry."""
    return [f"{side}-{secrets.token_hex(4)}" for side in ("east", "west")]


@pytest.fixture
def other(api_server):
    namespace = Namespace.create(api_server)
    yield namespace
    namespace.remove()


def assign(namespace, shard):
    namespace.kubectl("label", "--overwrite", "namespace", namespace.name, f"headrace.dev/shard={shard}")


def test_a_namespace_moves_to_another_operator_and_its_engine_runs_on(kube, other, shards, replica):
    def pods(namespace):
        return {each["metadata"]["uid"] for each in namespace.list("pods")}

    def started(operator):
        lines = (line for line in operator.lines() if line.get("reason") == "Started")
        return sorted((line["namespace"], line["name"]) for line in lines)

    east, west = (replica(f"--shard={name}") for name in shards)
    for namespace, shard in zip((kube, other), shards, strict=True):
        assign(namespace, shard)
        namespace.apply(pipeline(), job("before"))
    eventually(lambda: started(east) and started(west), timeout=120)
    before, epoch = pods(kube), kube.get("hckpt", "before-0")["spec"]["epoch"]
    leases = {each["metadata"]["name"] for each in kube.list("leases")}
    assert leases == {CLAIM, *(f"headrace-{name}" for name in shards)}

    assign(kube, shards[1])
    eventually(lambda: kube.get("lease", CLAIM)["metadata"]["labels"]["headrace.dev/shard"] == shards[1])
    kube.apply(job("after"))
    eventually(lambda: len(started(west)) == 2)
    assert started(east) == [(kube.name, "before")]
    assert started(west) == sorted([(other.name, "before"), (kube.name, "after")])
    assert before < pods(kube)
    assert (len(pods(kube)), len(pods(other))) == (2, 1)
    assert kube.get("hckpt", "before-0")["spec"]["epoch"] == epoch
    assert (east.ask("/readyz"), east.ask("/healthz")) == ("ok\n", "ok\n")
    assert kube.name not in east.ask("/metrics")
    assert kube.name in west.ask("/metrics")


class Leader:
    """A shard's leader, whose control loop only notes what it serves."""

    def __init__(self, api, home, shard, lease=None):
        self.election = Election(api, home.name, lease or shard, secrets.token_hex(4))
        self.shard = Shard(shard, self.election, poll_seconds=0.05)
        self.served, self.rounds = [], 0
        self.may_stop = asyncio.Event()
        self.may_stop.set()
        settle = self.shard._settle_claims

        async def counted(served):
            self.rounds += 1
            return await settle(served)

        self.shard._settle_claims = counted

    async def serve(self, namespaces):
        self.served = namespaces
        try:
            await asyncio.Event().wait()
        finally:
            await self.may_stop.wait()
            self.served = []

    async def looks_again(self):
        rounds = self.rounds
        await until(lambda: self.rounds > rounds + 2)


@pytest.fixture
async def lead(api, kube):
    leaders = []

    async def start(shard, lease=None):
        leaders.append(leader := Leader(api, kube, shard, lease))
        await leader.election.win()
        leader.tasks = [asyncio.create_task(each) for each in (leader.shard.run(leader.serve), renew(leader))]
        return leader

    async def renew(leader):
        while True:
            await asyncio.sleep(1)
            await leader.election._renew()

    yield start
    for leader in leaders:
        await kill(leader)


async def kill(leader):
    leader.may_stop.set()
    for task in leader.tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def test_the_new_shard_waits_while_the_old_one_is_still_writing(kube, shards, lead):
    assign(kube, shards[0])
    east, west = [await lead(name) for name in shards]
    await until(lambda: east.served == [kube.name])
    east.may_stop.clear()
    assign(kube, shards[1])
    await west.looks_again()
    assert (east.served, west.served) == ([kube.name], [])
    east.may_stop.set()
    await until(lambda: west.served == [kube.name])
    assert east.served == []


@pytest.mark.parametrize("end", ["killed", "stopped"])
async def test_a_namespace_is_taken_from_a_shard_that_has_no_leader(kube, shards, lead, end):
    assign(kube, shards[0])
    east, west = [await lead(name) for name in shards]
    await until(lambda: east.served)
    await kill(east)
    assign(kube, shards[1])
    await west.looks_again()
    assert west.served == []
    if end == "stopped":
        await east.election.release()
    else:
        kube.patch("lease", shards[0], {"spec": {"leaseDurationSeconds": 1}})
    await until(lambda: west.served == [kube.name])


async def test_a_shard_installed_twice_serves_each_namespace_once(kube, shards, lead):
    assign(kube, shards[0])
    twins = [await lead(shards[0], lease) for lease in ("one", "two")]
    await until(lambda: any(each.served for each in twins))
    for each in twins:
        await each.looks_again()
    assert sorted(each.served for each in twins) == [[], [kube.name]]


async def test_a_claim_whose_answer_was_lost_is_released_too(kube, api, shards, lead, monkeypatch):
    async def lose_answer(self, method, path, body=None, *rest, **query):
        answer = await request(self, method, path, body, *rest, **query)
        if method != "GET" and body["metadata"].get("labels") == {"headrace.dev/shard": shards[0]}:
            raise StoreError("timed out")
        return answer

    request = type(api).request
    monkeypatch.setattr(type(api), "request", lose_answer)
    assign(kube, shards[0])
    east, west = [await lead(name) for name in shards]
    await east.looks_again()
    assert (await api.get(lease_path(kube.name, CLAIM)))["spec"]["holderIdentity"] == east.election.identity
    assign(kube, shards[1])
    await until(lambda: west.served == [kube.name])


async def test_the_default_shard_takes_the_unlabelled_namespaces(kube, other, api, shards):
    assign(other, shards[0])
    found = await Leader(api, kube, "default").shard._labelled()
    assert (kube.name in found, other.name in found) == (True, False)


@pytest.mark.parametrize(
    ("options", "problem"),
    [(["--shard=East 1"], "lower-case"), (["--shard=a", "--namespace=b"], "chosen by their label")],
)
def test_a_shard_that_cannot_work_is_a_usage_error(options, problem):
    command = [*HEADRACE, "operator", "--engine-image=x", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, problem in done.stderr) == (2, True)
