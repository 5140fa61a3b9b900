"""A namespace on a real node, with volumes that a test can look into and Jobs that count."""

from dataclasses import dataclass
from pathlib import Path

from tests.support.manifests import condition, resource
from tests.support.namespace import Namespace
from tests.support.output import json_lines, visible_files
from tests.support.release import send_signal
from tests.support.waiting import eventually


def job(name="numbers", pipeline="numbers", **spec):
    return resource("Job", name, pipeline={"name": pipeline}, checkpointInterval="1s", **spec)


def numbers(name="numbers", parameters=(), **generate):
    """Writes records with the ids 0, 1, 2 and so on into the volume `lake`, by default for ever."""
    stages = [
        {"name": "in", "type": "generate", "config": {"follow": True, "rateLimit": 200, **generate}},
        {
            "name": "out",
            "type": "files.write",
            "inputs": ["in"],
            "config": {"connection": "lake", "path": name},
        },
    ]
    return resource("Pipeline", name, parameters=list(parameters), stages=stages)


def engine_container(**fields):
    return {"spec": {"containers": [{"name": "engine", **fields}]}}


def _engine_has_exited(pod):
    containers = pod["status"].get("containerStatuses", [])
    return any(each["name"] == "engine" and "terminated" in each["state"] for each in containers)


@dataclass(frozen=True)
class Site:
    kube: Namespace
    volumes: Path

    def claim(self, name):
        """Binds a claim to the folder of that name. Like a new disk, it is writable by root alone."""
        folder = self.volumes / name
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        volume = f"{self.kube.name}-{name}"
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        volume_spec = {
            "capacity": {"storage": "1Gi"},
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        claim_spec = {"volumeName": volume, "resources": {"requests": {"storage": "1Gi"}}}
        self.kube.apply(
            _core("PersistentVolume", volume, common | volume_spec),
            _core("PersistentVolumeClaim", name, common | claim_spec),
        )
        return resource("Connection", name, type="volume", config={"claimName": name})

    def start_numbers(self, **job_spec):
        """Returns the engine pod, once records are in the lake."""
        self.kube.apply(self.claim("lake"), numbers(), job(**job_spec))
        self.wait_for_more()
        return self.engine()

    def status(self, name="numbers"):
        return self.kube.get("hjob", name)["status"]

    def wait_for_phase(self, phase, name="numbers"):
        """Returns the status, once it describes the current spec."""

        def check():
            body = self.kube.get("hjob", name)
            assert body["status"]["observedGeneration"] == body["metadata"]["generation"]
            assert body["status"]["phase"] == phase, body["status"]
            return body["status"]

        return eventually(check, timeout=120)

    def wait_for_reason(self, *reasons, name="numbers"):
        """Returns the Ready condition."""

        def check():
            ready = condition(self.kube.get("hjob", name), "Ready")
            assert ready["reason"] in reasons, ready
            return ready

        return eventually(check, timeout=120)

    def unfinished_pods(self, name="numbers"):
        pods = self.kube.list("pods", "headrace.dev/job" + (f"={name}" if name else ""))
        return [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]

    def live_engines(self, name="numbers"):
        # The kubelet reports a container's exit first, and moves the pod's phase once its sandbox is down.
        return [pod for pod in self.unfinished_pods(name) if not _engine_has_exited(pod)]

    def engine(self, name="numbers", other_than=None):
        """Waits until the Job has exactly one engine, and that one runs."""

        def check():
            pods = self.live_engines(name)
            assert [pod["status"]["phase"] for pod in pods] == ["Running"]
            assert other_than is None or pods[0]["metadata"]["uid"] != other_than["metadata"]["uid"]
            return pods[0]

        return eventually(check, timeout=120)

    def signal(self, pod, signal):
        send_signal(self.kube.cluster, pod, signal)

    def records(self, folder="numbers"):
        files = visible_files(self.volumes / "lake" / folder)
        return json_lines(*files)

    def wait_for_more(self):
        before = len(self.records())
        eventually(lambda: len(self.records()) > before, timeout=120)

    def assert_goes_on_and_counts_each_once(self):
        """The Job writes more; and when stopped, the lake has each number once, as its status says."""
        self.wait_for_more()
        self.kube.patch("hjob", "numbers", {"spec": {"state": "Stopped"}})
        self.wait_for_phase("Stopped")
        ids = sorted(record["id"] for record in self.records())
        assert ids == list(range(len(ids)))
        assert self.status()["records"] == {"in": len(ids), "out": len(ids), "errors": 0}


def _core(kind, name, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
