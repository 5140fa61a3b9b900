"""`headrace up` and `headrace status`, as a user runs them."""

import csv
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from headrace.api.resource import Key
from headrace.backends.embedded.database import Database
from headrace.cli.command import run_on
from headrace.operations.client import Where
from tests.support import ROOT
from tests.support.command import HEADRACE, as_process
from tests.support.manifests import job, manifest, pipeline, ready
from tests.support.output import json_lines
from tests.support.waiting import eventually

ENDLESS = {"type": "generate", "config": {"count": 5, "follow": True}}


def by_name(listing):
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in json.loads(listing)["items"]}


class Folder:
    def __init__(self, path):
        self.path, self.state, self.log = path / "manifests", path / "manifests/.headrace", path / "up.log"
        self.path.mkdir()
        self.process = None

    def write(self, name, *manifests):
        (self.path / name).write_text(yaml.safe_dump_all(manifests))

    def up(self, *options, env=None):
        with self.log.open("a") as log:
            command = [*HEADRACE, "up", self.path, *options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env)

    def all(self, kind):
        if not (self.state / "state.db").exists():
            return []
        with closing(Database(self.state)) as database:
            return database.all(kind)

    def one(self, kind):
        return self.all(kind)[0]

    def has_read(self, count):
        eventually(lambda: self.one("Job")["status"]["records"]["in"] == count)

    def engine_processes(self):
        wanted = f"--state={self.state}".encode()
        return [
            each.parent for each in Path("/proc").glob("[0-9]*/cmdline") if wanted in _read_or_nothing(each)
        ]


def _read_or_nothing(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path)
    yield made
    if made.process:
        made.process.kill()
        made.process.wait()
        assert "Traceback" not in made.log.read_text()


@pytest.fixture
def unanswered():
    """A loopback port that takes connections and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as port:
        port.settimeout(60)
        yield port


def lines_in(folder):
    return json_lines(*folder.glob("*.jsonl"))


def revenue_in(lake):
    rows = [
        row
        for file in (lake / "revenue").glob("*.csv")
        for row in csv.DictReader(file.read_text().splitlines())
    ]
    return sorted((row["country"], Decimal(row["revenue"])) for row in rows)


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_shop_example(tmp_path):
    def once():
        done = as_process("up", shop, "--once", "-o", "json")
        assert done.returncode == 0, done.stderr
        return by_name(done.stdout)["Job/clean-orders"]["status"]["records"]

    shop = shutil.copytree(
        ROOT / "examples/shop", tmp_path / "shop", ignore=shutil.ignore_patterns(".*", "lake")
    )
    lake = shop / "volumes/lake"

    records = once()
    assert (records["in"], records["errors"]) == (8, 3)
    assert sorted(pq.read_table(lake / "orders")["order_id"].to_pylist()) == [1, 2, 5, 8]
    rejects = lines_in(lake / "rejects")
    assert sorted(each["stage"] for each in rejects) == ["orders", "typed", "typed"]
    assert sorted(str(each["record"].get("order_id")) for each in rejects if each["stage"] == "typed") == [
        "4",
        "None",
    ]
    assert sorted(each["order_id"] for each in lines_in(lake / "review")) == [2, 5]
    assert revenue_in(lake) == [("DE", Decimal("340.01")), ("FR", Decimal("0.40")), ("SE", Decimal("640.00"))]
    first = files_in(lake)
    for file, content in first.items():
        assert "@example.com" not in str(
            pq.read_table(file).to_pylist() if file.suffix == ".parquet" else content
        )

    assert once() == records
    assert files_in(lake) == first

    order = {
        "order_id": 9,
        "email": "hal@example.com",
        "country": "fr",
        "status": "paid",
        "quantity": 2,
        "price": 5,
    }
    (shop / "volumes/landing/orders/2026-12-02.jsonl").write_text(json.dumps(order) + "\n")
    with (shop / "clean-orders.yaml").open("a") as manifests:
        manifests.write("  runToken: day-2\n")
    records = once()
    assert (records["in"], records["errors"]) == (9, 3)
    assert sorted(pq.read_table(lake / "orders")["order_id"].to_pylist()) == [1, 2, 5, 8, 9]
    assert len(lines_in(lake / "rejects")) == 3
    assert revenue_in(lake) == [
        ("DE", Decimal("340.01")),
        ("FR", Decimal("10.40")),
        ("SE", Decimal("640.00")),
    ]

    table = [line.split() for line in as_process("status", "--state", shop).stdout.splitlines()]
    assert ["Job", "clean-orders", "Ready", "Succeeded", "1", "9", str(records["out"]), "3"] in [
        r[:8] for r in table
    ]


def test_up_follows_the_folder_and_no_bad_edit_disturbs_what_runs(folder):
    folder.write("pipeline.yaml", pipeline(origin=ENDLESS))
    folder.write("job.yaml", job("a", checkpointInterval="1s"))
    folder.up()
    folder.has_read(5)
    engine = folder.one("Engine")

    second = as_process("up", folder.path, "--once")
    assert (second.returncode, second.stderr) == (
        1,
        f"error: another `headrace up` is using {folder.state}\n",
    )

    folder.write("pipeline.yaml", pipeline(origin={**ENDLESS, "type": "generat"}))
    eventually(lambda: "did you mean 'generate'" in ready(folder.one("Pipeline"))["message"])
    (folder.path / "pipeline.yaml").write_text("kind: Pipeline\nspec: [\n")
    eventually(lambda: f"{folder.path / 'pipeline.yaml'}:2: " in folder.log.read_text())
    assert folder.one("Pipeline")["status"]["version"] == 1
    assert folder.all("Engine") == [engine]

    folder.write("pipeline.yaml", pipeline(origin={**ENDLESS, "config": {"count": 7, "follow": True}}))
    folder.has_read(7)
    assert folder.one("Job")["status"]["version"] == 2

    (folder.path / "job.yaml").unlink()
    eventually(lambda: not folder.all("Job") and not folder.all("Engine") and not folder.engine_processes())
    assert folder.one("Checkpoint")["spec"]["state"]["totals"]["in"] == 7


def test_up_obeys_another_process_and_an_unrelated_edit_does_not_undo_that(folder):
    async def log_of_last_engine(target):
        [engine] = await target.logs.engines("default", "a")
        return [line async for line in target.logs.read("default", engine.name, follow=True)]

    logging = pipeline(origin=ENDLESS)
    logging["spec"]["stages"][1]["type"] = "log"
    folder.write("all.yaml", logging, job("a", state="Running", checkpointInterval="1s"))
    folder.up()
    folder.has_read(5)
    stop = {"spec": {"state": "Stopped"}}
    run_on(Where(folder.state), lambda target: target.store.patch(Key("Job", "default", "a"), stop))
    assert len(run_on(Where(folder.state), log_of_last_engine)) >= 5
    eventually(lambda: folder.one("Job")["status"]["phase"] == "Stopped")

    folder.write("all.yaml", logging, job("a", state="Running"))
    eventually(lambda: folder.one("Job")["spec"] == {"pipeline": {"name": "copy"}, "state": "Stopped"})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drains(folder, number):
    logging = pipeline(origin=ENDLESS)
    logging["spec"]["stages"][1]["type"] = "log"
    folder.write("all.yaml", logging, job("a", checkpointInterval="1h"))
    folder.up()
    eventually(
        lambda: any(b'"id":4' in each.read_bytes().replace(b" ", b"") for each in folder.state.rglob("log"))
    )
    folder.process.send_signal(number)
    assert folder.process.wait(60) == 0
    status = folder.one("Job")["status"]
    assert (status["phase"], status["drained"], status["records"]["in"]) == ("Stopped", True, 5)


def test_secrets_are_private_files_and_a_killed_up_leaves_neither_them_nor_engines(folder, unanswered):
    def secret(value):
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "keys"},
            "stringData": {"a": value},
        }

    refs = {"accessKeyId": {"name": "keys", "key": "a"}, "secretAccessKey": {"name": "keys", "key": "b"}}
    bucket = {
        "bucket": "rejects",
        "endpoint": f"http://127.0.0.1:{unanswered.getsockname()[1]}",
        "region": "us-east-1",
    }
    rejects = {"connection": "bucket", "path": "rejects", "format": "jsonl"}
    numbers = pipeline(origin=ENDLESS)
    numbers["spec"]["stages"] += [
        {"name": "out", "type": "files.write", "inputs": ["*.errors"], "config": rejects}
    ]
    connection = manifest("Connection", "bucket", {"type": "s3", "config": bucket, "secrets": refs})
    folder.write("all.yaml", numbers, job("a", checkpointInterval="1s"), connection)
    folder.write("secret.yaml", secret("hunter-one"))
    folder.up("--env-secrets", env={**os.environ, "KEYS_B": "hunter-two"})
    # The engine has read its keys by now, and hangs in the request.
    request, _ = unanswered.accept()

    files = Path(folder.one("Engine")["secretsAt"])
    assert files_in(files) == {files / "keys/a": b"hunter-one", files / "keys/b": b"hunter-two"}
    assert not any(each.stat().st_mode & 0o077 for each in (files, *files.rglob("*")))
    [process] = folder.engine_processes()
    assert b"hunter" not in (process / "environ").read_bytes()
    folder.write("secret.yaml", secret("hunter-three"))
    eventually(lambda: (files / "keys/a").read_text() == "hunter-three")

    folder.process.kill()
    eventually(lambda: not folder.engine_processes())
    assert not files.exists()
    assert not any(
        b"hunter" in content for content in [*files_in(folder.state).values(), folder.log.read_bytes()]
    )

    request.close()
    folder.write("all.yaml", pipeline(origin=ENDLESS), job("a", checkpointInterval="1s"))
    resumed = as_process("up", folder.path, "--once", "-o", "json")
    assert resumed.returncode == 0, resumed.stderr
    assert by_name(resumed.stdout)["Job/a"]["status"]["records"]["in"] == 5


def test_once_does_not_wait_for_a_tick(folder):
    folder.write("all.yaml", pipeline(), job("a", schedule={"cron": "0 0 29 2 *"}), job("b", after=["a"]))
    done = as_process("up", folder.path, "--once")
    assert done.returncode == 0, done.stdout
    assert "the first tick is at" in done.stdout


def test_once_fails_for_what_cannot_come_or_has_failed_and_runs_the_rest(folder):
    broken = pipeline("broken")
    broken["spec"]["stages"][1]["requiredFields"] = ["name"]
    broken["spec"]["stages"][0]["config"]["records"].append({"id": 2, "name": "x"})
    folder.write(
        "all.yaml", pipeline(), broken, job("a"), job("b", "absent"), job("c", "broken", retry={"limit": 0})
    )
    done = as_process("up", folder.path, "--once", "-o", "json")
    assert done.returncode == 1
    found = by_name(done.stdout)
    assert [found[f"Job/{name}"]["status"]["phase"] for name in "abc"] == ["Succeeded", "Pending", "Failed"]
    assert ready(found["Job/b"])["reason"] == "PipelineNotFound"


@pytest.mark.parametrize(
    ("text", "said"), [("spec: [\n", "bad.yaml:1: "), ("", "found no Headrace resource")]
)
def test_a_folder_that_cannot_be_read_or_is_empty_changes_nothing(folder, tmp_path, text, said):
    folder.write("all.yaml", job("a", state="Stopped"), pipeline())
    assert as_process("up", folder.path, "--once").returncode == 0
    before = folder.all("Job")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/bad.yaml").write_text(text)
    done = as_process("up", tmp_path / "other", "--once", "--state", folder.state)
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr
    assert folder.all("Job") == before


def test_status_says_what_is_wrong_with_its_target(tmp_path):
    def refusal(*options):
        done = as_process("status", *options)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    assert "--state DIR" in refusal()
    (tmp_path / "kubeconfig").write_text("token: [hunter")
    assert refusal("--kubeconfig", tmp_path / "kubeconfig").endswith("it is not a valid kubeconfig\n")
    assert "holds no state" in refusal("--state", tmp_path)
    with closing(sqlite3.connect(tmp_path / "state.db")) as newer:
        newer.execute("PRAGMA user_version = 2")
    assert "written by a newer Headrace" in refusal("--state", tmp_path)
    (tmp_path / "state.db").write_text("not SQLite, whatever else it is")
    assert "state.db: file is not a database" in refusal("--state", tmp_path)
