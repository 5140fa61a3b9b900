"""An engine under `headrace up`: its start, what it costs when idle, and the latency of one record.

It reads /proc, so it needs Linux.
"""

import argparse
import json
import os
import random
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from benchmarks.costs import python
from tests.support.manifests import resource
from tests.support.servers import free_port
from tests.support.waiting import eventually

_WORK = [
    {"name": "kept", "type": "filter", "inputs": ["in"], "config": {"where": "id >= 0"}},
    {
        "name": "more",
        "type": "compute",
        "inputs": ["kept"],
        "config": {"fields": [{"name": "twice", "expr": "id * 2"}]},
    },
]


@contextmanager
def engine_of(origin: dict, destination: dict, *others: dict) -> Iterator[tuple[int, Path]]:
    """The process id and the folder of an engine that runs origin, filter, compute and destination."""
    stages = [{"name": "in", **origin}, *_WORK, {"name": "out", "inputs": ["more"], **destination}]
    manifests = [resource("Pipeline", "one", stages=stages), resource("Job", "one", pipeline={"name": "one"})]
    with tempfile.TemporaryDirectory() as name:
        Path(name, "one.yaml").write_text(yaml.safe_dump_all([*manifests, *others]))
        Path(name, "in.jsonl").write_text('{"id": 21}\n')
        command = [python(), "-m", "headrace", "up", name, "--no-web"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as up:
            try:
                children = Path(f"/proc/{up.pid}/task/{up.pid}/children")
                pid = int(eventually(children.read_text, interval=0.02))
                yield pid, next(Path(name).glob(".headrace/engines/default/*"))
            finally:
                up.terminate()


@contextmanager
def following_a_file() -> Iterator[tuple[int, float]]:
    """The engine's process id, once it has delivered a record, and the seconds that this took."""
    origin = {"type": "files.read", "config": {"path": "in.jsonl", "follow": True}}
    with engine_of(origin, {"type": "log"}) as (pid, folder):
        eventually(lambda: '"twice":42' in (folder / "log").read_text(), interval=0.01)
        # The launch is written just before the process starts.
        yield pid, time.time() - (folder / "launch").stat().st_mtime


def report_start(runs: int) -> None:
    pairs = []
    for _ in range(runs):
        began = time.monotonic()
        subprocess.run([python(), "-c", "import pyarrow, duckdb"], check=True)
        limit = time.monotonic() - began
        with following_a_file() as (_, took):
            pairs.append((took, limit, took / limit))
    took, limit, ratio = map(statistics.median, zip(*pairs, strict=True))
    print(f"start to first record: {took:.2f} s, {ratio:.1f} times the {limit:.2f} s of the two imports")


def report_idle(seconds: float) -> None:
    def cpu() -> float:
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    with following_a_file() as (pid, _):
        time.sleep(5)
        before = cpu()
        time.sleep(seconds)
        share = (cpu() - before) / seconds
        resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    print(f"idle: {resident / 1e6:.0f} MB resident, {share:.2%} of a core")


@contextmanager
def receiver() -> Iterator[tuple[str, dict[int, float]]]:
    """A URL, and when each record arrived there."""
    arrivals: dict[int, float] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            records = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            arrivals.update({record["id"]: time.monotonic() for record in records})
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", arrivals
        server.shutdown()


def report_latency(records: int) -> None:
    def connect() -> socket.socket | None:
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))
        return None

    port, sent, seeded = free_port(), [], random.Random(1)
    origin = {"type": "socket.read", "config": {"port": port, "format": "json", "host": "127.0.0.1"}}
    destination = {"type": "http.write", "config": {"connection": "sink"}}
    with (
        receiver() as (url, arrivals),
        engine_of(origin, destination, resource("Connection", "sink", type="http", config={"url": url})),
        eventually(connect) as line,
    ):
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for number in range(records + 1):
            sent.append(time.monotonic())
            line.sendall(b'{"id": %d}\n' % number)
            # The first record pays for the start, and does not count.
            eventually(lambda: arrivals)
            time.sleep(seeded.uniform(0, 0.08))
        eventually(lambda: len(arrivals) == len(sent))
    cuts = statistics.quantiles((arrivals[number] - sent[number] for number in range(1, len(sent))), n=100)
    print(f"latency of {records} records: p50 {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--records", type=int, default=500)
    options = parser.parse_args()
    report_start(options.runs)
    report_idle(10)
    report_latency(options.records)


if __name__ == "__main__":
    main()
