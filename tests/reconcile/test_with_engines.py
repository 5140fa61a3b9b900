"""A Job's life with real engines, under `headrace up`."""

import asyncio
import json
import random
import shutil

import pytest
import yaml

from headrace.api.checkpoint import CheckpointSpec, Stamped
from headrace.api.resource import Key
from headrace.engines.checkpoint.payload import pack, unpack
from headrace.engines.checkpoint.state_archive import StateArchive
from headrace.operations.client import Where, open_client
from headrace.stages.storage.disk import Disk
from tests.support.folder import Folder
from tests.support.manifests import manifest
from tests.support.output import json_lines
from tests.support.s3 import (
    KEYS,
    server,  # noqa: F401
)
from tests.support.servers import Package, free_port, program, serving
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
SOCAT = Package(binary="socat", conda="socat", debian="socat")
FOLLOW = {"follow": True}


def marked(mark, numbers):
    return [(number, mark) for number in numbers]


def connect_bucket(folder, bucket, endpoint):
    config = {"bucket": bucket, "endpoint": endpoint}
    secrets = {key: {"name": "s3", "key": key} for key in KEYS}
    connection = manifest("Connection", "s3", {"type": "s3", "config": config, "secrets": secrets})
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": KEYS}
    (folder.path / "s3.yaml").write_text(yaml.safe_dump_all([connection, secret]))


def test_a_continuous_job_is_upgraded_rescaled_stalled_and_stopped(folder):
    expected = []

    def deliver(mark):
        numbers = range(len(expected), len(expected) + 8)
        folder.land(*numbers)
        expected.extend(marked(mark, numbers))
        folder.await_delivery(expected)

    def await_running(version, instances):
        def is_running():
            status = folder.status()
            return (status["version"], status["instances"], status["conditions"][0]["reason"]) == wanted

        wanted = (version, instances, "Running")
        eventually(is_running)

    folder.write("a", reads=FOLLOW)
    with folder.up():
        deliver("a")
        folder.write("b", reads=FOLLOW, instances=2)
        await_running(2, 2)
        deliver("b")
        folder.write("c", origin="renamed", reads=FOLLOW, instances=2)
        assert "renamedFrom: numbers" in folder.await_reason("OrphanedOffsets")["conditions"][0]["message"]
        deliver("b")
        folder.write("a", reads=FOLLOW)
        await_running(4, 1)
        deliver("a")
        folder.command("stop", "copy")
        status = folder.await_reason("Stopped")
    assert (status["drained"], status["records"]["out"], len(status["runs"])) == (True, 32, 1)
    assert folder.delivered() == expected


@pytest.mark.server("seaweedfs")
def test_the_source_goes_away_and_returns(folder, server):  # noqa: F811
    port, real = free_port(), server.meta.endpoint_url.removeprefix("http://")
    line = [program(SOCAT), f"TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork", f"TCP:{real}"]
    connect_bucket(folder, "landing", f"http://127.0.0.1:{port}")
    folder.write(reads={"connection": "s3", "follow": True, "pollInterval": "200ms"})
    server.create_bucket(Bucket="landing")
    server.put_object(Bucket="landing", Key="in/1.jsonl", Body=b'{"id": 1}\n')
    with folder.up():
        with serving(line, port, folder.volume / "socat.log"):
            folder.await_delivery([(1, "a")])
        server.put_object(Bucket="landing", Key="in/2.jsonl", Body=b'{"id": 2}\n')
        failure = eventually(lambda: (now := folder.status()["failures"][0])["count"] >= 2 and now)
        assert (failure["stage"], failure["reason"], "retryAt" in failure) == (
            "numbers",
            "ConnectFailed",
            True,
        )
        with serving(line, port, folder.volume / "socat.log"):
            folder.await_delivery([(1, "a"), (2, "a")])
            eventually(lambda: folder.await_reason("Running")["failures"] == [])


def test_wiped_state_is_restored_from_the_state_store_with_its_tokens(folder):
    job = {"instances": 2, "stateStore": {"connection": "data"}, "resetToken": "r"}
    folder.write(runToken="first", **job)
    folder.land(*range(6))
    folder.once()
    run = folder.status()["runs"][0]["id"]
    folder.land(6)
    shutil.rmtree(folder.path / ".headrace")
    folder.once()
    assert ([each["id"] for each in folder.status()["runs"]], len(folder.delivered())) == ([run], 6)
    shutil.rmtree(folder.path / ".headrace")
    folder.write(runToken="second", **job | {"instances": 1})
    folder.once()
    assert folder.delivered() == marked("a", range(7))


def test_rerun_reset_and_offsets(folder, tmp_path_factory):
    folder.write(instances=2)
    folder.land(1, 2, 3)
    with folder.up():
        folder.await_reason("Succeeded")
        exported = folder.command("offsets", "export", "copy").stdout
        assert (
            "must not run" in folder.command("offsets", "import", "copy", "-", stdin=exported, code=1).stderr
        )
        folder.land(4, 5, 6)
        folder.command("rerun", "copy")
        assert "succeeded" in folder.command("logs", "copy", "--follow").stdout
        assert folder.delivered() == marked("a", range(1, 7))

        folder.command("hold", "copy")
        folder.await_reason("Held")
        folder.command("offsets", "import", "copy", "-", stdin=exported.encode("utf-16"))
        assert folder.json("offsets", "show", "copy") == json.loads(exported)
        assert "but it is held" in folder.command("rerun", "copy").stdout
        folder.command("release", "copy")
        folder.await_delivery(marked("a", [1, 2, 3, 4, 4, 5, 5, 6, 6]))
        folder.await_reason("Succeeded")

        folder.command("reset", "copy")
        eventually(lambda: len(folder.delivered()) == 15)
        folder.await_reason("Succeeded")
    runs = folder.json("history", "job/copy")
    assert [(run["trigger"], run["records"]["in"]) for run in runs] == [
        ("Created", 3),
        ("RunToken", 3),
        ("RunToken", 3),
        ("ResetToken", 6),
    ]

    elsewhere = Folder(tmp_path_factory.mktemp("elsewhere"))
    shutil.copytree(folder.volume / "in", elsewhere.volume / "in", dirs_exist_ok=True)
    elsewhere.write(state="Stopped")
    elsewhere.once()
    elsewhere.command("offsets", "import", "copy", "-", stdin=exported)
    elsewhere.command("start", "copy")
    elsewhere.once()
    assert elsewhere.delivered() == marked("a", [4, 5, 6])


def test_offsets_that_lie_in_the_state_store(folder):
    async def outgrow():
        """As an engine stores it, beside the keys of a large `dedupe`."""
        async with open_client(Where(folder.path)) as target:
            body = await target.store.get(Key("Checkpoint", "default", "copy-0"))
            spec = CheckpointSpec.model_validate(body["spec"])
            keys = Stamped(epoch=spec.epoch, value=random.Random(0).randbytes(400_000).hex())
            payload = unpack(spec.state).but(state={"once": keys})
            state = pack(spec, payload, StateArchive(Disk(stored, confined=True), "."))
            await target.store.replace(body | {"spec": spec.but(state=state).dump()})

    stored = folder.volume / "headrace-state/default/copy"
    folder.write(stateStore={"connection": "data"})
    folder.land(1, 2)
    folder.once()
    exported = folder.command("offsets", "export", "copy").stdout
    asyncio.run(outgrow())
    assert "give --state-store" in folder.command("offsets", "export", "copy", code=1).stderr
    assert (
        "lacks 0/" in folder.command("offsets", "show", "copy", "--state-store", folder.path, code=1).stderr
    )
    assert folder.command("offsets", "export", "copy", "--state-store", stored).stdout == exported
    folder.command("hold", "copy")
    folder.command("offsets", "import", "copy", "-", stdin=exported)
    assert folder.command("offsets", "export", "copy").stdout == exported


def test_pieces_in_a_bucket_outlast_the_checkpoint_and_go_with_an_import(folder, server):  # noqa: F811
    def run(name, numbers, code=0):
        (folder.volume / f"in/{name}.jsonl").write_text("".join(f'{{"id": "k{n}"}}\n' for n in numbers))
        folder.write(runToken=name, stateStore={"connection": "s3"}, retry={"limit": 0})
        volume, pipeline, job = yaml.safe_load_all((folder.path / "all.yaml").read_text())
        pipeline["spec"]["stages"][1] |= {"type": "dedupe", "config": {"keys": ["id"]}}
        (folder.path / "all.yaml").write_text(yaml.safe_dump_all([volume, pipeline, job]))
        folder.once(code)
        return sorted(int(each["id"][1:]) for each in json_lines(*folder.volume.glob("out/[!._]*.jsonl")))

    def pieces():
        stored = server.list_objects_v2(Bucket="state")["Contents"]
        return {each["Key"] for each in stored if each["Key"].endswith(".piece")}

    server.create_bucket(Bucket="state")
    connect_bucket(folder, "state", server.meta.endpoint_url)
    assert run("first", range(60_000)) == [*range(60_000)]
    first = pieces()
    assert first
    shutil.rmtree(folder.path / ".headrace")
    assert run("second", range(50_000, 120_000)) == [*range(120_000)]
    assert first < pieces()

    server.delete_object(Bucket="state", Key=min(first))
    assert run("third", [1, 120_000], code=1) == [*range(120_000)]
    assert "a piece of its state that is missing" in json.dumps(folder.status())

    exported = folder.command("offsets", "export", "copy").stdout
    folder.command("hold", "copy")
    folder.command("offsets", "import", "copy", "-", stdin=exported)
    folder.command("release", "copy")
    # The files stay read, and the keys are forgotten.
    assert run("fourth", [2]) == sorted([*range(120_001), 1, 2])
    assert not pieces()


def test_a_backfill_resumes_where_it_failed_and_leaves_the_job_alone(folder):
    schedule = {"cron": "0 1 * * mon-fri", "timeZone": "Asia/Tokyo"}
    folder.write("${run.date}", reads={"path": "in/${run.date}.jsonl"}, schedule=schedule, retry={"limit": 0})
    folder.land(1, name="2025-01-03")
    (folder.volume / "in" / "2025-01-06.jsonl").write_text("not JSON\n")
    folder.land(3, name="2025-01-07")
    friday_to_tuesday = ("backfill", "copy", "--from", "2025-01-03", "--to", "2025-01-07")
    with folder.up():
        results = folder.json(*friday_to_tuesday, code=1)
        assert [each["result"] for each in results] == ["Succeeded", "Failed", "NotRun"]
        folder.land(2, name="2025-01-06")
        results = folder.json(*friday_to_tuesday, "--parallel", 2)
        assert [each["result"] for each in results] == ["Skipped", "Succeeded", "Succeeded"]
        assert folder.delivered() == [(1, "2025-01-03"), (2, "2025-01-06"), (3, "2025-01-07")]
        folder.command("backfill", "copy", "--from", "2025-01-07", "--to", "2025-01-07", "--again")
    assert len(folder.delivered()) == 4
    assert [each["metadata"]["name"] for each in folder.json("status")["items"] if each["kind"] == "Job"] == [
        "copy"
    ]
    assert folder.status()["runs"] == []
