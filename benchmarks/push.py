"""Seconds from `git push` until the new engine pod exists, and until it runs.

It runs the chart on the test node, so it needs root:  python -m benchmarks.push
"""

import queue
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.cluster import running_cluster
from tests.support.namespace import Namespace
from tests.support.pushing import Pusher, followed_repository
from tests.support.release import Release
from tests.support.site import Site, job, numbers
from tests.support.waiting import eventually

ROUNDS = 5
# When a pod was seen, its name, and its phase.
Observations = queue.Queue[tuple[float, str, str]]


@contextmanager
def watching_pods(kube: Namespace) -> Iterator[Observations]:
    """One watch, since polling would take the processor from what is measured."""
    observations = Observations()
    form = '--output=jsonpath={.metadata.name} {.status.phase}{"\\n"}'
    command = ["kubectl", "--namespace", kube.name, "get", "pods", "--watch", form]
    with subprocess.Popen(command, env=kube.cluster.env, stdout=subprocess.PIPE, text=True) as process:

        def listen() -> None:
            for line in process.stdout or ():
                name, phase = line.split()
                observations.put((time.monotonic(), name, phase))

        threading.Thread(target=listen, daemon=True).start()
        try:
            yield observations
        finally:
            process.kill()


def push_to_pod(pusher: Pusher, observations: Observations, files: dict[str, object]) -> tuple[float, float]:
    known = {pod["metadata"]["name"] for pod in pusher.kube.list("pods")}
    while not observations.empty():
        known.add(observations.get()[1])
    pusher.repository.commit(files)
    start, seen = time.monotonic(), dict[str, float]()
    pusher.push()
    while "Running" not in seen:
        at, name, phase = observations.get(timeout=120)
        if name not in known:
            seen.setdefault(phase, at - start)
    return min(seen.values()), seen["Running"]


def measure(site: Site, pusher: Pusher, observations: Observations) -> None:
    new_job, new_version = [], []
    for number in range(ROUNDS):
        name = f"job-{number}"
        new_job.append(push_to_pod(pusher, observations, {"job.yaml": [job(name)]}))
        eventually(lambda name=name: site.status(name)["records"]["out"], interval=1)
        changed = numbers(rateLimit=201 + number)
        new_version.append(push_to_pod(pusher, observations, {"pipeline.yaml": [changed]}))
        pusher.repository.commit({"job.yaml": None})
        pusher.push()
        eventually(lambda: not site.kube.list("pods"), interval=1)
    for case, times in (("new Job", new_job), ("new version", new_version)):
        for moment, each in zip(("created", "running"), zip(*times, strict=True), strict=True):
            print(
                f"{case:12} pod {moment}  median {statistics.median(each):5.2f} s   worst {max(each):5.2f} s"
            )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, running_cluster("full") as cluster:
        release = Release.build(cluster)
        site = Site(Namespace.create(cluster), Path(scratch, "volumes"))
        files = {"lake.yaml": [site.claim("lake")], "pipeline.yaml": [numbers()]}
        with (
            followed_repository(release, site.kube, Path(scratch, "git"), files) as pusher,
            watching_pods(site.kube) as observations,
        ):
            measure(site, pusher, observations)
        site.kube.remove()


if __name__ == "__main__":
    main()
