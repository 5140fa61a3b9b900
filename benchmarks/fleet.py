"""The operator with many Pipelines and Jobs, on a real API server that has no node.

Its CPU time is set against that of a script which sends the same writes, in the same order for each Job,
through the same client. Both are processes of their own, and start-up counts. Linux only.
"""

import argparse
import asyncio
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp

from benchmarks.costs import python
from benchmarks.fleet_namespace import Fleet, populated
from headrace.backends.kube.api import Api, connect
from tests.support.cluster import Cluster, running_cluster
from tests.support.servers import free_port

# Longer than the operator waits before it looks at a new engine again.
_QUIET_SECONDS = 6
_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _python(function: str, *arguments: object) -> list[str]:
    code = f"from benchmarks.fleet_writes import {function}; {function}()"
    return [str(python()), "-c", code, *map(str, arguments)]


class Operator:
    def __init__(self, cluster: Cluster, namespace: str, folder: Path) -> None:
        self._journal, self._port = folder / "writes", free_port()
        self._journal.write_text("")
        options = [f"--namespace={namespace}", f"--lease-namespace={namespace}", f"--port={self._port}"]
        options += ["--host=127.0.0.1", "--engine-image=localhost/headrace:none"]
        with (folder / "log").open("a") as log:
            command = _python("operate", self._journal, "operator", *options)
            self.process = subprocess.Popen(command, env=cluster.env, stderr=log)

    def writes(self) -> list[str]:
        return self._journal.read_text().splitlines()

    def cpu(self) -> float:
        """With that of its children, living or ended, which analyse each new Pipeline first."""
        ticks = 0
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = stat.read_text().rpartition(")")[2].split()
                if str(self.process.pid) in (stat.parent.name, fields[1]):
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def memory(self) -> str:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        peak, code = (
            int(status.partition(name)[2].split()[0]) * 1024 / 1e6 for name in ("VmHWM:", "RssFile:")
        )
        return f"peak {peak:.0f} MB, of which {code:.0f} MB are shared libraries"

    async def metric(self, name: str) -> float:
        """Summed over its labels, and 0 until the operator answers."""
        try:
            async with aiohttp.request("GET", f"http://127.0.0.1:{self._port}/metrics") as answer:
                text = await answer.text()
        except aiohttp.ClientError:
            return 0
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))

    async def until(self, metric: str, holds: Callable[[float], bool]) -> None:
        while not holds(await self.metric(metric)):
            if self.process.poll() is not None:
                raise SystemExit("the operator has stopped")
            await asyncio.sleep(5)

    async def rests(self) -> None:
        await asyncio.sleep(_QUIET_SECONDS)
        await self.until("headrace_queue_depth", lambda depth: not depth)


@contextmanager
def operating(cluster: Cluster, fleet: Fleet, folder: Path) -> Iterator[Operator]:
    operator = Operator(cluster, fleet.namespace, folder)
    try:
        yield operator
    finally:
        operator.process.terminate()
        operator.process.wait()


def script_for(writes: list[str], source: Fleet, target: Fleet) -> str:
    """The same writes, addressed to the other namespace's resources."""
    uids = {uid: target.uids[key] for key, uid in source.uids.items() if key in target.uids}
    by_job = defaultdict(list)
    for line in writes:
        moved = _UID.sub(lambda uid: uids.get(uid[0], uid[0]), line)
        by_job[re.findall(r"flow-\d+", line)[0]].append(moved.replace(source.namespace, target.namespace))
    return "".join(f"[{','.join(lines)}]\n" for lines in by_job.values())


async def run_script(cluster: Cluster, script: Path) -> float:
    process = subprocess.Popen(_python("repeat", script), env=cluster.env)
    _, status, usage = await asyncio.to_thread(os.wait4, process.pid, 0)
    if status:
        raise SystemExit("the script failed")
    return usage.ru_utime + usage.ru_stime


async def against_script(cluster: Cluster, api: Api, fleet: Fleet, operator: Operator, folder: Path) -> None:
    began, jobs = time.monotonic(), fleet.size
    wall = await fleet.last_pod() - began
    await fleet.settled()
    await operator.rests()
    cpu, writes, made = operator.cpu(), operator.writes(), await fleet.census()
    async with populated(api, jobs) as twin:
        (folder / "script").write_text(script_for(writes, fleet, twin))
        began = time.monotonic()
        limit = await run_script(cluster, folder / "script")
        limit_wall = await twin.last_pod() - began
        if made != (copied := await twin.census()):
            raise SystemExit(f"the results differ: {made} and {copied}")
    print(f"{jobs} Pipelines and Jobs, {len(writes) / jobs:.1f} writes for each Job")
    print(f"  script     {limit:7.2f} CPU s {1e3 * limit / jobs:6.1f} ms a Job {limit_wall:6.1f} s to pods")
    print(f"  operator   {cpu:7.2f} CPU s {1e3 * cpu / jobs:6.1f} ms a Job {wall:6.1f} s to pods")
    print(f"  ratio      {cpu / limit:7.2f}       {operator.memory()}")


async def one_by_one(fleet: Fleet, operator: Operator, applies: int) -> None:
    times = []
    for _ in range(applies):
        began = time.monotonic()
        await fleet.grow(1)
        times.append(1e3 * (await fleet.last_pod() - began))
        await fleet.settled()
    p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
    print(f"apply to pod, {applies} times: median {statistics.median(times):.0f} ms, p95 {p95:.0f} ms")
    await operator.rests()


async def while_settled(operator: Operator) -> None:
    """Up to the next full list, which is all that a settled operator does."""
    written, listed = len(operator.writes()), await operator.metric("headrace_last_list_timestamp_seconds")
    await operator.until("headrace_last_list_timestamp_seconds", lambda latest: latest > listed)
    await operator.rests()
    print(f"settled: {len(operator.writes()) - written} writes; {operator.memory()}")


async def after_restart(fleet: Fleet, operator: Operator) -> None:
    pods = Counter(fleet.pod_events)
    await operator.until("headrace_reconcile_total", lambda passes: passes >= 2 * fleet.size)
    await operator.rests()
    print(
        f"restart: {len(operator.writes())} writes, {(fleet.pod_events - pods).total()} pods created or"
        f" deleted, {operator.cpu():.2f} CPU s, {operator.memory()}"
    )


async def measure(cluster: Cluster, folder: Path, jobs: int, applies: int) -> None:
    async with connect(cluster.kubeconfig) as api, populated(api, jobs) as fleet:
        with operating(cluster, fleet, folder) as operator:
            await against_script(cluster, api, fleet, operator, folder)
            if not applies:
                return
            await one_by_one(fleet, operator, applies)
            await while_settled(operator)
        with operating(cluster, fleet, folder) as operator:
            await after_restart(fleet, operator)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--applies", type=int, default=100, help="0 ends after the comparison of CPU time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, running_cluster("api-only") as cluster:
        cluster.install_crds()
        asyncio.run(measure(cluster, Path(folder), options.jobs, options.applies))


if __name__ == "__main__":
    main()
