"""Seconds until a killed engine moves data again, and until a lost leader is replaced.

It runs the chart on the test node, so it needs root:  python -m benchmarks.recovery
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.support.cluster import running_cluster
from tests.support.manifests import resource
from tests.support.namespace import Namespace
from tests.support.release import Release
from tests.support.site import Site
from tests.support.waiting import eventually

ROUNDS = 5


def killed_engine(site: Site, release: Release) -> float:
    """Until a file that the successor wrote is visible in the lake."""
    pod = site.engine()
    site.wait_for_more()
    start = time.monotonic()
    site.signal(pod, "KILL")
    # Output that the victim had checkpointed is published first, and is no sign of new work.
    site.engine(other_than=pod)
    eventually(
        lambda: (spec := site.kube.get("hckpt", "numbers-0")["spec"])["state"]["epoch"] == spec["epoch"]
    )
    stored = site.kube.get("hckpt", "numbers-0")["spec"]["state"]["totals"]["out"]
    eventually(lambda: len(site.records()) >= stored, interval=0.05)
    return time.monotonic() - start


def lost_leader(site: Site, release: Release) -> float:
    """It is frozen, so it neither releases the Lease nor restarts: as when its node dies."""
    leader = release.leader()
    took = _until_reconciling(site, lambda: site.signal(leader, "STOP"))
    release.home.kubectl("delete", "pod", leader["metadata"]["name"], "--now")
    return took


def killed_leader(site: Site, release: Release) -> float:
    leader = release.leader()
    took = _until_reconciling(site, lambda: site.signal(leader, "KILL"))
    # A new pod for each round keeps the kubelet's restart back-off out of the next.
    release.home.kubectl("delete", "pod", leader["metadata"]["name"])
    return took


def deleted_leader(site: Site, release: Release) -> float:
    """As in an upgrade or a node drain."""
    name = release.leader()["metadata"]["name"]

    def delete() -> None:
        release.home.delete("pod", name)
        eventually(lambda: release.leader_name() != name)

    return _until_reconciling(site, delete)


def _until_reconciling(site: Site, accident: Callable[[], None]) -> float:
    """Until a resource that was applied after the accident is Ready."""
    name = f"probe-{time.time_ns()}"
    start = time.monotonic()
    accident()
    site.kube.apply(resource("Connection", name, type="generic"))
    site.kube.kubectl("wait", f"hconn/{name}", "--for=condition=Ready", "--timeout=120s")
    return time.monotonic() - start


def _report(measure: Callable[[Site, Release], float], site: Site, release: Release) -> None:
    times = []
    for _ in range(ROUNDS):
        release.home.kubectl("rollout", "status", "deployment/headrace")
        times.append(measure(site, release))
    name = measure.__name__.replace("_", " ")
    print(f"{name:15} median {statistics.median(times):5.1f} s   worst {max(times):5.1f} s", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as volumes, running_cluster("full") as cluster:
        release = Release.build(cluster)
        site = Site(Namespace.create(cluster), Path(volumes))
        site.start_numbers()
        for measure in (killed_engine, lost_leader, killed_leader, deleted_leader):
            _report(measure, site, release)
        site.assert_goes_on_and_counts_each_once()
        site.kube.remove()


if __name__ == "__main__":
    main()
