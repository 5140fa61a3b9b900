"""`headrace doctor` on a real API server. It has no node, so the test plays the kubelet's part."""

import json
from datetime import UTC, datetime

import yaml
from pydantic import Field

from headrace.api.job import Job
from headrace.backends.kube.api import connect
from headrace.operations import doctor as checks
from headrace.operations.doctor import OPERATOR_RULES, rights_in
from tests.support.chart import install as install
from tests.support.chart import may
from tests.support.command import headrace
from tests.support.manifests import manifest
from tests.support.waiting import eventually


def doctor(kube, code=1, namespace=None, kubeconfig=None):
    where = ["--kubeconfig", kubeconfig or kube.cluster.kubeconfig, "-n", namespace or kube.name]
    checks = json.loads(headrace("doctor", *where, "-o", "json", code=code).stdout)["checks"]
    return {each["check"]: f"{each['result']}: {each['message']}" for each in checks}


def set_status(kube, what, status):
    kube.kubectl(
        "patch", what, "--subresource=status", "--type=merge", "--patch", json.dumps({"status": status})
    )


def set_container(kube, pod, **status):
    container = {
        "name": "operator",
        "image": "localhost/headrace",
        "imageID": "",
        "ready": True,
        "restartCount": 0,
    }
    ready = [{"type": "Ready", "status": "True"}]
    set_status(kube, f"pod/{pod}", {"containerStatuses": [container | status], "conditions": ready})


def test_it_names_the_slot_of_a_deleted_job(kube):
    moment = "2026-01-02T03:04:05Z"
    run = {"id": "1", "trigger": "Start", "firstEpoch": 1, "date": moment[:10]}
    spec = {"id": "a", "job": "gone", "instance": 0, "instances": 1, "epoch": 1}
    spec["run"] = run | {"startedAt": moment, "scheduledTime": moment}
    spec["state"] = {"time": moment, "leftBehind": ["its slot stays"]}
    kube.apply(manifest("Checkpoint", "gone-0", spec))
    warning = "Warning: the Job 'gone' is deleted, and last read at 2026-01-02 03:04 UTC: its slot stays"
    assert doctor(kube)["slots"] == warning


def test_it_names_each_fault_of_an_installation(kube, install):
    assert doctor(kube)["operator"] == "Failed: there is none; install the chart"
    install(f"watchNamespaces={{{kube.name}}}", "replicaCount=1", "image.pullSecrets={registry}")
    (pod,) = (each["metadata"]["name"] for each in eventually(lambda: kube.list("pods")))
    assert "watchNamespaces" in doctor(kube, namespace="default")["operator"]
    found = doctor(kube)
    assert found["operator"].endswith("has 0 of 1 replicas ready")
    assert "need the pull Secret 'registry'" in found["image"]

    kube.kubectl("create", "secret", "generic", "registry")
    set_container(kube, pod, state={"waiting": {"reason": "ImagePullBackOff"}})
    eventually(lambda: kube.get("deployment", "headrace")["status"].get("readyReplicas"))
    found = doctor(kube)
    assert found["image"].endswith("cannot get localhost/headrace: ImagePullBackOff")
    assert found["operator"].endswith("but none leads")

    set_container(kube, pod, state={"running": {}}, imageID="sha256:0")
    held = {"holderIdentity": f"{pod}_0", "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"}
    kube.apply(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "headrace"},
            "spec": held,
        }
    )
    assert [each[:3] for each in doctor(kube, code=0).values()] == ["OK:"] * 8

    (role,) = (each for each in kube.list("roles") if "headrace.dev" in each["rules"][0]["apiGroups"])
    granted = [(rule["apiGroups"][0], rule["resources"], " ".join(rule["verbs"])) for rule in role["rules"]]
    assert set(rights_in(granted, "")) == set(rights_in(OPERATOR_RULES, ""))
    kube.patch(
        "role",
        role["metadata"]["name"],
        {"rules": [x for x in role["rules"] if x["resources"] != ["events"]]},
    )
    kube.kubectl("label", "deployment/headrace", "app.kubernetes.io/version=0.0.1", "--overwrite")
    eventually(lambda: not may(kube, f"system:serviceaccount:{kube.name}:headrace", "create events"))
    found = doctor(kube)
    assert found["operator's rights"].endswith("may not create events")
    assert found["versions"].startswith("Warning")


def test_a_reader_is_told_what_cannot_be_checked(kube, tmp_path):
    kube.kubectl("create", "serviceaccount", "nobody")
    config = yaml.safe_load(kube.cluster.kubeconfig.read_text())
    for user in config["users"]:
        user["user"] = {"token": kube.kubectl("create", "token", "nobody").strip()}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    found = doctor(kube, kubeconfig=tmp_path / "config")
    assert [each.partition(":")[0] for each in found.values()] == [
        "OK",
        "Unknown",
        "Failed",
        "Unknown",
        "Unknown",
    ]
    assert "you may not list connections" in found["your rights"]


async def test_crds_older_than_the_command_are_found(kube, monkeypatch):
    class Newer(Job):
        """A Job of a later release."""

        priority: int = Field(default=0, description="A new field.")

    monkeypatch.setattr(checks, "INSTALLED_KINDS", {"Job": Newer})
    async with connect(kube.cluster.kubeconfig) as api:
        assert "they lack Job.priority;" in (await checks.check_crds(api)).message
        monkeypatch.setattr(Newer, "plural", "chores")
        assert (await checks.check_crds(api)).message == "missing: Job; install the chart"


def test_without_a_cluster(tmp_path):
    assert "no kubeconfig at" in headrace("doctor", "--kubeconfig", tmp_path / "none", code=1).stdout
