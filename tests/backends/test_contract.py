"""What the loop, the commands and the engine rely on, held against both back ends."""

import base64
from urllib.parse import urlsplit

import pytest
import yaml

from headrace.api.resource import Key
from headrace.backends.embedded.checkpoints import SqliteCheckpoints
from headrace.backends.kube.checkpoints import KubeCheckpoints, PodIdentity
from headrace.control.ports import ConflictError, NotFoundError, key_of
from headrace.engines.checkpoint import store as engine_store
from tests.support.backends import checkpoint, order
from tests.support.manifests import job
from tests.support.waiting import eventually, until


class Contract:
    async def test_what_is_created_can_be_read_and_not_created_again(self, end):
        stored = await end.store.create(job("a", namespace=end.namespace))
        assert (stored["metadata"]["generation"], stored["spec"]["pipeline"]) == (1, {"name": "copy"})
        assert await end.store.get(key_of(stored)) == stored
        assert await end.store.list("Job", end.namespace) == [stored]
        assert stored in await end.store.list("Job")
        assert await end.store.list("Job", "elsewhere") == []
        assert await end.store.get(Key("Job", end.namespace, "b")) is None
        with pytest.raises(ConflictError):
            await end.store.create(job("a", namespace=end.namespace))

    async def test_apply_can_be_repeated_and_drops_what_the_manifest_dropped(self, end):
        first = await end.store.apply(job("a", namespace=end.namespace, runToken="x"))
        again = await end.store.apply(job("a", namespace=end.namespace, runToken="x"))
        assert (again["spec"], again["metadata"]["generation"]) == (first["spec"], 1)
        second = await end.store.apply(job("a", namespace=end.namespace))
        assert "runToken" not in second["spec"]
        assert (second["metadata"]["uid"], second["metadata"]["generation"]) == (first["metadata"]["uid"], 2)

    async def test_replace_needs_the_latest_version(self, end):
        first = await end.store.create(job("a", namespace=end.namespace))
        second = await end.store.replace({**first, "spec": {**first["spec"], "instances": 2}})
        assert int(second["metadata"]["resourceVersion"]) > int(first["metadata"]["resourceVersion"])
        with pytest.raises(ConflictError):
            await end.store.replace({**first, "spec": {**first["spec"], "instances": 3}})
        assert await end.store.get(key_of(first)) == second

    async def test_a_patch_merges_and_only_the_spec_counts_toward_the_generation(self, end):
        key = key_of(await end.store.create(job("a", namespace=end.namespace, runToken="x")))
        noted = await end.store.patch(key, {"metadata": {"annotations": {"note": "hello"}}})
        assert (noted["metadata"]["annotations"], noted["metadata"]["generation"]) == ({"note": "hello"}, 1)
        edited = await end.store.patch(key, {"spec": {"runToken": None, "state": "Stopped"}})
        assert (edited["spec"].get("runToken"), edited["spec"]["state"]) == (None, "Stopped")
        assert (edited["spec"]["pipeline"], edited["metadata"]["generation"]) == ({"name": "copy"}, 2)
        with pytest.raises(NotFoundError):
            await end.store.patch(key._replace(name="b"), {"spec": {"state": "Stopped"}})

    async def test_a_status_is_replaced_whole_and_outlives_edits(self, end):
        stored = await end.store.apply(job("a", namespace=end.namespace))
        key, uid = key_of(stored), stored["metadata"]["uid"]
        await end.store.write_status(key, uid, {"phase": "Running", "version": 4})
        assert (await end.store.write_status(key, uid, {"phase": "Failed"}))["metadata"]["generation"] == 1
        status = (await end.store.apply(job("a", namespace=end.namespace, instances=2)))["status"]
        assert (status["phase"], status.get("version")) == ("Failed", None)

    async def test_a_namesake_gets_neither_the_status_nor_the_deletion_of_its_forerunner(self, end):
        old = await end.store.create(job("a", namespace=end.namespace))
        key, uid = key_of(old), old["metadata"]["uid"]
        await end.store.delete(key, uid)
        await end.store.delete(key, uid)
        new = await end.store.create(job("a", namespace=end.namespace))
        await end.store.delete(key, uid)
        with pytest.raises(ConflictError):
            await end.store.write_status(key, uid, {"phase": "Failed"})
        assert await end.store.get(key) == new

    async def test_a_watch_tells_of_each_kind_of_change(self, end, background):
        heard = []
        stored = await end.store.create(job("a", namespace=end.namespace, instances=2))
        background(end.store.watch(lambda body, deleted: heard.append((body["spec"]["instances"], deleted))))
        await until(lambda: (2, False) in heard)
        await end.store.patch(key_of(stored), {"spec": {"instances": 3}})
        await until(lambda: (3, False) in heard)
        await end.store.delete(key_of(stored), stored["metadata"]["uid"])
        await until(lambda: (3, True) in heard)

    async def test_one_order_starts_one_engine_which_can_be_seen_and_removed(self, end, background):
        heard = []
        background(end.launcher.watch(lambda observation, gone: heard.append((observation.uid, gone))))
        stored = await end.store.create(job("a", namespace=end.namespace))
        await end.store.create(checkpoint("a", end.namespace).dump())
        started = await end.launcher.start(order(stored, epoch=7))
        engine = started.engine
        assert (engine.job, engine.job_uid, engine.instance) == ("a", stored["metadata"]["uid"], 0)
        assert (engine.epoch, engine.run_id, engine.version, engine.restart_hash) == (7, "r1", 3, "hash")
        assert (await end.launcher.start(order(stored, epoch=7))).uid == started.uid
        assert [each.uid for each in await end.launcher.list(end.namespace)] == [started.uid]
        assert [each.name for each in await end.logs.engines(end.namespace, "a")] == [engine.name]
        assert await end.logs.engines(end.namespace, "b") == []
        await until(lambda: (started.uid, False) in heard)
        await end.launcher.remove(started.key)
        await end.launcher.remove(started.key)
        await until(lambda: (started.uid, True) in heard)
        assert await end.launcher.list(end.namespace) == []
        assert await end.launcher.stop(started.key, 30) is None

    async def test_an_engine_swaps_only_what_it_has_read(self, end, checkpoints):
        read = checkpoints.load(0)
        assert checkpoints.load(1) is None
        stored = checkpoints.swap(read.but(spec=read.spec.but(state=read.spec.state.but(sequence=1))))
        assert checkpoints.load(0) == stored
        assert stored.spec.state.sequence == 1
        with pytest.raises(engine_store.ConflictError):
            checkpoints.swap(read)
        await end.store.delete(read.key, read.metadata.uid)
        with pytest.raises((engine_store.ConflictError, *self.once_its_rights_are_gone)):
            checkpoints.swap(stored)
        assert await end.store.get(read.key) is None


class TestEmbedded(Contract):
    once_its_rights_are_gone = ()

    @pytest.fixture
    def end(self, embedded):
        return embedded

    @pytest.fixture
    def checkpoints(self, tmp_path):
        store = SqliteCheckpoints(tmp_path, "default", "a")
        store.create(checkpoint("a", "default"))
        return store


class TestKubernetes(Contract):
    once_its_rights_are_gone = (engine_store.UnavailableError,)

    @pytest.fixture
    def end(self, kubernetes):
        return kubernetes

    @pytest.fixture
    async def identity(self, end, kube, tmp_path):
        """What the kubelet would mount into an engine of the Job `a`."""
        stored = await end.store.create(job("a", namespace=end.namespace))
        await end.store.create(checkpoint("a", end.namespace).dump())
        await end.launcher.start(order(stored))
        cluster = yaml.safe_load(kube.cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
        (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
        (tmp_path / "token").write_text(kube.kubectl("create", "token", "headrace-job-a"))
        return PodIdentity("127.0.0.1", urlsplit(cluster["server"]).port, tmp_path)

    @pytest.fixture
    def checkpoints(self, end, identity, kube):
        account = f"--as=system:serviceaccount:{kube.name}:headrace-job-a"
        eventually(lambda: kube.kubectl("get", "hckpt", "a-0", account))
        return KubeCheckpoints(identity, end.namespace, "a")

    async def test_an_engine_cannot_touch_the_checkpoints_of_another_job(self, end, identity, checkpoints):
        other = await end.store.create(checkpoint("b", end.namespace).dump())
        with pytest.raises(engine_store.UnavailableError, match="forbidden"):
            KubeCheckpoints(identity, end.namespace, "b").load(0)
        with pytest.raises(engine_store.UnavailableError, match="forbidden"):
            checkpoints.swap(type(checkpoints.load(0)).model_validate(other))

    async def test_an_engine_reads_its_token_anew_for_each_request(self, identity, checkpoints, kube):
        assert checkpoints.load(0)
        (identity.folder / "token").write_text("expired")
        with pytest.raises(engine_store.UnavailableError, match="Unauthorized"):
            checkpoints.load(0)
        (identity.folder / "token").write_text(kube.kubectl("create", "token", "headrace-job-a"))
        assert checkpoints.load(0)
