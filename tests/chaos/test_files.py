"""Numbered records go through a pipeline with four destinations, and each arrives exactly once.

CHAOS_KILLS and CHAOS_SEED set the length and the seed. `make chaos` is the long form.
"""

import base64
import csv
import json
import os
import socket
import subprocess
import threading
from collections import Counter
from contextlib import closing, contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import pyarrow.parquet as pq
import pytest
import yaml

from headrace.api.job import Records
from headrace.backends.kube.checkpoints import KubeCheckpoints, PodIdentity
from tests.support.chaos import Chaos
from tests.support.engine import Rig
from tests.support.victim import STEPS

KILLS = int(os.environ.get("CHAOS_KILLS", "20"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
pytestmark = [pytest.mark.slow, pytest.mark.timeout(300 + 5 * KILLS)]

PIPELINE = """
stages:
  - name: numbers
    type: files.read
    config: {path: in/*.jsonl, follow: FOLLOW, pollInterval: 20ms, columns: [{name: id, type: BIGINT}]}
  - name: checked
    type: filter
    inputs: [numbers]
    preconditions: [id % 7 <> 0]
    config: {where: id % 5 <> 0}
  - {name: split, type: route, inputs: [checked], config: {lanes: [{name: even, where: id % 2 = 0}]}}
  - {name: all, type: files.write, inputs: [split.even, split.default], config: {path: out/all}}
  - {name: even, type: files.write, inputs: [split.even], config: {path: out/even, format: parquet}}
  - {name: odd, type: files.write, inputs: [split.default], config: {path: out/odd, format: csv}}
  - {name: bad, type: files.write, inputs: ["*.errors"], config: {path: out/bad}}
batch: {size: 64, linger: 5ms}
"""


class Numbers:
    """Appends numbered lines to some growing files, and starts a new file now and then."""

    def __init__(self, folder):
        self.count = 0
        self._folder = folder
        folder.mkdir()

    def __call__(self):
        for part in range(6):
            with (self._folder / f"{self.count // 20_000}-{part}.jsonl").open("a") as file:
                file.write("".join(f'{{"id": {number}}}\n' for number in range(self.count, self.count + 40)))
            self.count += 40


def torment(rig, **options):
    numbers = Numbers(rig.folder / "in")
    rig.pipeline = PIPELINE.replace("FOLLOW", "true")
    chaos = Chaos(rig, numbers, SEED, **options)
    chaos.torment(KILLS)
    chaos.finish(PIPELINE.replace("FOLLOW", "false"))
    print(f"\n{numbers.count} records, {chaos.kills} kills: {dict(sorted(chaos.faults.items()))}")
    assert_each_arrived_once(rig, numbers.count)
    return chaos.faults


def assert_each_arrived_once(rig, count):
    out = rig.folder / "out"
    good = [number for number in range(count) if number % 7 and number % 5]
    expected = {
        "all": good,
        "even": [number for number in good if number % 2 == 0],
        "odd": [number for number in good if number % 2],
        "bad": list(range(0, count, 7)),
    }
    found = {
        "all": [record["id"] for record in rig.lines("out/all")],
        "even": [
            number for file in out.glob("even/*.parquet") for number in pq.read_table(file)["id"].to_pylist()
        ],
        "odd": [
            int(row["id"])
            for file in out.glob("odd/*.csv")
            for row in csv.DictReader(file.read_text().splitlines())
        ],
        "bad": [error["record"]["id"] for error in rig.lines("out/bad")],
    }
    for name, numbers in expected.items():
        lost, repeated = Counter(numbers) - Counter(found[name]), Counter(found[name]) - Counter(numbers)
        assert (name, lost.total(), repeated.total()) == (name, 0, 0)
    assert rig.totals == Records.of(count, 2 * len(good), len(expected["bad"]))
    assert [path for path in out.rglob(".*") if path.is_file()] == []


@pytest.fixture
def small_disk(tmp_path):
    """A file system of its own at `out`, and a context in which it is full."""
    out = tmp_path / "out"
    out.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", out], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a tmpfs, to fill it")

    @contextmanager
    def full():
        with (out / "ballast").open("wb", buffering=0) as ballast:
            for size in (2**20, 2**12):
                with suppress(OSError):
                    while True:
                        ballast.write(bytes(size))
        try:
            yield
        finally:
            (out / "ballast").unlink()

    yield full
    subprocess.run(["umount", "--lazy", out], check=True)


def test_kills_freezes_rescaling_and_a_full_disk_lose_and_repeat_nothing(tmp_path, small_disk):
    (tmp_path / "volumes/state").mkdir(parents=True)
    connections = {"state": {"type": "volume", "config": {"claimName": "state"}}}
    rig = Rig(tmp_path, "", {"stateStore": {"connection": "state"}}, connections)
    faults = torment(rig, most_instances=3, outages={"full disk": small_disk})
    expected = {f"kill {when} {step}" for step in STEPS if step != "recommit" for when in ("before", "after")}
    assert expected | {"freeze", "rescale", "full disk: DiskFull"} <= faults.keys()


class Link:
    """A way to the API server that can be cut. Requests then still arrive, and their answers are lost."""

    def __init__(self, port):
        self._server_port = port
        self._cut = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self):
        self._cut = True
        try:
            yield
        finally:
            self._cut = False

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            sent = Counter()
            threading.Thread(target=self._forward, args=(client, server, sent), daemon=True).start()
            # Until the client has sent its request, which is longer than its part of the TLS handshake.
            while (data := server.recv(65536)) and not (self._cut and sent["bytes"] > 1500):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def _forward(self, client, server, sent):
        with suppress(OSError):
            while data := client.recv(65536):
                sent["bytes"] += len(data)
                server.sendall(data)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)


class Checkpoints(KubeCheckpoints):
    """With what the operator does besides."""

    def __init__(self, kube, identity):
        super().__init__(identity, kube.name, "job")
        self._kube = kube

    def create(self, checkpoint):
        self._kube.apply(
            json.dumps(checkpoint.but(metadata=checkpoint.metadata.but(namespace=self._kube.name)).dump())
        )


def test_kills_and_api_server_outages_lose_and_repeat_nothing(tmp_path, kube):
    server = yaml.safe_load(kube.cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
    kube.kubectl("create", "serviceaccount", "engine")
    kube.kubectl("create", "role", "engine", "--verb=get,update", "--resource=checkpoints.headrace.dev")
    kube.kubectl("create", "rolebinding", "engine", "--role=engine", f"--serviceaccount={kube.name}:engine")
    (tmp_path / "token").write_text(kube.kubectl("create", "token", "engine", "--duration=12h"))
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(server["certificate-authority-data"]))
    link = Link(port := urlsplit(server["server"]).port)
    rig = Rig(tmp_path, "")
    rig.store = Checkpoints(kube, PodIdentity("127.0.0.1", port, tmp_path))
    rig.open_store = partial(KubeCheckpoints, PodIdentity("127.0.0.1", link.port, tmp_path), kube.name, "job")
    with closing(link):
        faults = torment(rig, most_instances=2, outages={"outage": link.cut})
    assert faults["outage"] and not any(name.startswith("outage: ") for name in faults)
