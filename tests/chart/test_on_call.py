"""Repairs on a real API server: who may ask for them, and what the operator makes of them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from headrace.api.job import ENGINE_CONTAINER
from tests.support.cluster import CommandError
from tests.support.command import as_process, headrace
from tests.support.git import secret
from tests.support.manifests import manifest, ready, resource
from tests.support.replicas import replica  # noqa: F401
from tests.support.waiting import eventually

FLUX = {"kustomize.toolkit.fluxcd.io/name": "shop"}
STAGES = [
    {"name": "in", "type": "inline", "config": {"records": [{"day": "${run.date}"}]}},
    {"name": "out", "type": "http.write", "inputs": ["in"], "config": {"connection": "api"}},
]


def login(kube, folder, name, role):
    """The kubeconfig of a new account with that role."""
    kube.kubectl("create", "serviceaccount", name)
    kube.kubectl(
        "create", "rolebinding", name, f"--clusterrole={role}", f"--serviceaccount={kube.name}:{name}"
    )
    config = yaml.safe_load(kube.cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": kube.kubectl("create", "token", name).strip()}
    (folder / name).write_text(yaml.safe_dump(config))
    return folder / name


@pytest.mark.slow
def test_those_on_call_may_repair_a_job_and_nothing_else(kube, install, replica, tmp_path):  # noqa: F811
    install()
    replica()
    viewer = login(kube, tmp_path, "viewer", f"{kube.name}:headrace:view")
    ann = login(kube, tmp_path, "ann", f"{kube.name}:headrace:on-call")
    token = {"token": {"name": "api", "key": "token"}}
    spec = {"pipeline": {"name": "days"}, "schedule": {"cron": "0 3 * * *"}, "retry": {"for": "0s"}}
    kube.apply(
        secret("api", {"token": "wrong"}),
        resource("Connection", "api", type="http", config={"url": "https://api.test"}, secrets=token),
        resource("Pipeline", "days", stages=STAGES),
        manifest("Job", "days", spec, labels=FLUX),
    )
    eventually(lambda: ready(kube.get("hjob", "days")).get("reason") == "Scheduled")

    def command(who, *words, code=0):
        return headrace(*words, "--kubeconfig", who, "-n", kube.name, code=code)

    def refusal(patch):
        try:
            options = ["--type=merge", "--dry-run=server", f"--kubeconfig={ann}", "-p", json.dumps(patch)]
            kube.kubectl("patch", "hjob/days", *options)
        except CommandError as error:
            return str(error)
        return ""

    backfill = ("backfill", "days", "--from=2025-01-01", "--to=2025-01-01")
    for words in (("rerun", "days"), ("reset", "days"), backfill):
        assert "forbidden" in command(viewer, *words, code=1).stderr
    eventually(lambda: "may only make requests" in refusal({"spec": {"instances": 2}}))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "x", "uid": "1"}
    for metadata in (
        {"labels": dict.fromkeys(FLUX)},
        {"annotations": {"headrace.dev/allow-breaking": "true"}},
        {"finalizers": ["a.test/b"]},
        {"ownerReferences": [owner]},
    ):
        assert "may only make requests" in refusal({"metadata": metadata})
    assert "only you" in refusal({"metadata": {"annotations": {"requester.headrace.dev/x": "bob"}}})
    kube.patch("hjob", "days", {"spec": {"checkpointInterval": "2s"}})

    for word in ("hold", "reset", "release", "rerun"):
        command(ann, word, "days")
    name = f"system:serviceaccount:{kube.name}:ann"
    eventually(
        lambda: any(
            f"asks for a reset, and gives '{name}'" in each["message"] for each in kube.list("events")
        )
    )
    # Someone else cannot put other words into her request.
    (asked, *_) = (
        key for key in kube.get("hjob", "days")["metadata"]["annotations"] if key.startswith("request.")
    )
    with pytest.raises(CommandError, match="only you"):
        kube.patch("hjob", "days", {"metadata": {"annotations": {asked: "{}"}}})

    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(
            as_process, *backfill, "--kubeconfig", ann, "-n", kube.name, "-o", "json", timeout=120
        )
        end_engine(kube, "days-backfill-20250101", {"outcome": "Failed", "message": "no", "retryable": False})
        assert [(each["result"], each["message"]) for each in json.loads(ended.result().stdout)] == [
            ("Failed", "no")
        ]


@pytest.mark.slow
def test_a_failed_run_resumes_when_its_secret_is_mended(kube, replica):  # noqa: F811
    replica()
    token = {"token": {"name": "api", "key": "token"}}
    kube.apply(
        secret("api", {"token": "wrong"}),
        resource("Connection", "api", type="http", config={"url": "https://api.test"}, secrets=token),
        resource("Pipeline", "days", stages=STAGES),
        resource("Job", "days", pipeline={"name": "days"}, retry={"for": "0s"}),
    )
    end_engine(kube, "days", {"outcome": "Failed", "reason": "AuthenticationFailed"})
    eventually(lambda: kube.get("hjob", "days")["status"]["phase"] == "Failed")
    kube.apply(secret("api", {"token": "right"}))
    eventually(lambda: len(kube.list("pods")) == 2)
    assert len(kube.get("hjob", "days")["status"]["runs"]) == 1


def end_engine(kube, job, report):
    """As a kubelet would report it."""

    def waiting():
        pods = kube.list("pods", f"headrace.dev/job={job}")
        return [each for each in pods if "containerStatuses" not in each["status"]]

    (pod,) = eventually(waiting)
    state = {"terminated": {"exitCode": 1, "message": json.dumps(report)}}
    container = {"name": ENGINE_CONTAINER, "image": "x", "imageID": "", "ready": False, "restartCount": 0}
    patch = json.dumps({"status": {"containerStatuses": [container | {"state": state}]}})
    kube.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "--type=merge", "-p", patch)
