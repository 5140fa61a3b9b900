"""Pools under the real control loop: with processes, and with pods on an API server."""

import asyncio
import subprocess
from collections import Counter
from itertools import accumulate

import pytest
import yaml

from headrace.api.resource import JOB_LABEL, Key
from headrace.reconcile.kinds import RECONCILERS
from tests.support.command import HEADRACE
from tests.support.manifests import job, manifest, pipeline, ready
from tests.support.replicas import Operator
from tests.support.waiting import until

POOL = {"name": "db", "limit": 3}


@pytest.mark.slow
def test_forty_processes_under_up_run_three_at_a_time(tmp_path):
    log = tmp_path / "log"
    # The first ones wait for each other, so that the limit is reached however busy the machine is.
    script = (
        f"echo 1 >> {log}; until [ $(wc -l < {log}) -ge 3 ]; do sleep 0.05; done; sleep 0.1; echo -1 >> {log}"
    )
    task = {"image": "none", "command": ["sh", "-c", script]}
    jobs = [manifest("Job", f"tenant-{number}", {"task": task, "pool": POOL}) for number in range(40)]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(jobs))
    ended = subprocess.run([*HEADRACE, "up", tmp_path, "--once"], capture_output=True, text=True, timeout=180)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    steps = list(map(int, log.read_text().split()))
    assert (len(steps), max(accumulate(steps))) == (80, 3)


async def test_two_operators_at_once_and_their_successor_keep_the_limit(kube, kubernetes, monkeypatch):
    """As when a deposed leader has yet to notice. No node takes the pods, so a stop ends a Job's turn."""
    started, alive, most, passes = [], set(), 0, Counter()
    start, reconcile = kubernetes.launcher.start, RECONCILERS["Job"]

    async def noted(order):
        nonlocal most
        started.append(order.job.name)
        alive.add(order.job.name)
        most = max(most, len(alive))
        return await start(order)

    def counted(resource, view, now):
        passes[resource.name] += 1
        return reconcile(resource, view, now)

    async def end_a_turn():
        await until(lambda: len(alive) == 3)
        alive.remove(name := min(alive, key=started.index))
        await kubernetes.store.patch(Key("Job", kube.name, name), {"spec": {"state": "Stopped"}})

    monkeypatch.setattr(kubernetes.launcher, "start", noted)
    monkeypatch.setitem(RECONCILERS, "Job", counted)
    names = [f"tenant-{number}" for number in range(40)]
    kube.apply(pipeline(), *(job(name, pool=POOL) for name in names))
    async with Operator(kubernetes) as one, Operator(kubernetes):
        await until(
            lambda: sum(ready(one.job(name)).get("reason") == "WaitingForPool" for name in names) == 37
        )
        await one.rests()
    async with Operator(kubernetes) as successor:
        await successor.rests()
        pods = await asyncio.to_thread(kube.list, "pods")
        assert {pod["metadata"]["labels"][JOB_LABEL] for pod in pods} == alive
        passes.clear()
        for _ in range(37):
            await end_a_turn()
        await until(lambda: len(set(started)) == 40)
    assert most == 3
    # A Job at the back of the queue does not have a pass for each turn before its own.
    assert max(passes.values()) < 37
