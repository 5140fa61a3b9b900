"""A task's pod on a real API server, where the test plays the kubelet."""

import json

import pytest

from headrace.backends.kube.api import path_of
from headrace.backends.kube.launcher import PodLauncher
from headrace.backends.kube.observations import observation_of
from headrace.backends.kube.pod import EngineImage
from headrace.backends.kube.policy import EnginePolicy
from tests.support.backends import pod_of
from tests.support.manifests import resource
from tests.support.replicas import Operator
from tests.support.site import engine_container
from tests.support.waiting import until

PASSWORD, EXTRA = "correct-horse-battery", "from-the-pod-template"


def secret(name, **values):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}


def task(name, **spec):
    uses = {"reads": [{"connection": "api"}], "env": [{"name": "NOTE", "value": "$(API_PASSWORD) $$"}]}
    return resource("Job", name, task={"image": "busybox", "command": ["echo", "$(date)"], **uses}, **spec)


def ended(code, message="", **status):
    state = {"terminated": {"exitCode": code, "message": message}}
    container = {"name": "engine", "image": "x", "imageID": "", "ready": False, "restartCount": 0}
    return {"containerStatuses": [container | {"state": state}], **status}


async def test_a_task_runs_with_no_token_and_its_exit_code_and_last_lines_reach_the_status(
    kube, kubernetes, api
):
    template = engine_container(envFrom=[{"secretRef": {"name": "extra"}}])
    kube.apply(
        secret("keys", mine=PASSWORD, other="unused"),
        secret("extra", token=EXTRA),
        resource("Connection", "api", type="generic", secrets={"password": {"name": "keys", "key": "mine"}}),
        task("good"),
        *(task(name, retry={"limit": 0}, podTemplate=template) for name in ("bad", "rotated")),
    )

    async def end(job, status):
        (pod,) = kube.list("pods", f"headrace.dev/job={job}")
        path = path_of("v1", "pods", kube.name, pod["metadata"]["name"])
        await api.request("PATCH", f"{path}/status", {"status": status}, "application/merge-patch+json")
        return pod

    async with Operator(kubernetes) as operator:
        await until(
            lambda: len([x for x in operator.controller.cache.entries() if x.key.kind == "Engine"]) == 3
        )
        await end("bad", ended(3, f"login as {PASSWORD} and {EXTRA}\nrefused\n"))
        said = await operator.reports("bad", "TaskFailed")
        assert said == "the task exited with code 3. Its last lines: login as *** and *** | refused"

    # These end while no operator is there.
    pod = await end("good", ended(0))
    await end("rotated", ended(1, f"login as {PASSWORD} and {EXTRA}"))
    # A change of the Connection's own Secret would start another attempt.
    kube.apply(secret("extra", token="a-newer-token"))
    async with Operator(kubernetes) as operator:
        await operator.reports("good", "Succeeded")
        assert "Its last lines are left out" in await operator.reports("rotated", "TaskFailed")
    assert kube.get("hckpt", "good-0")["spec"]["state"]["progress"] == "Done"
    shown = json.dumps([pod, kube.list("hjob"), kube.list("events"), kube.list("hckpt")])
    assert PASSWORD not in shown
    assert EXTRA not in shown

    (container,) = pod["spec"]["containers"]
    env = {each["name"]: each.get("value") or each["valueFrom"] for each in container["env"]}
    assert env["API_PASSWORD"] == {"secretKeyRef": {"name": "keys", "key": "mine"}}
    assert (env["NOTE"], container["command"]) == ("$$(API_PASSWORD) $$$$", ["echo", "$$(date)"])
    assert (container["image"], container["terminationMessagePolicy"]) == ("busybox", "FallbackToLogsOnError")
    assert [each["name"] for each in pod["spec"]["volumes"]] == ["scratch"]
    assert pod["spec"]["automountServiceAccountToken"] is False
    # Whichever user the image names, and busybox names root.
    assert pod["spec"]["securityContext"]["runAsUser"] == 65532
    assert kube.list("roles,rolebindings") == []


async def test_the_policy_on_images_holds_for_a_task(kube, kubernetes, api):
    policy = EnginePolicy(images=["registry.example.com/*"])
    kubernetes.launcher = PodLauncher(api, EngineImage("headrace:1"), [kube.name], policy)
    kube.apply(resource("Job", "j", task={"image": "busybox"}))
    async with Operator(kubernetes) as operator:
        assert "does not allow this task: the image 'busybox'" in await operator.reports("j", "ChangeRefused")
    assert kube.list("pods") == []


@pytest.mark.parametrize(
    ("status", "outcome", "reason"),
    [
        (ended(0, '{"outcome": "Failed"}'), "Succeeded", None),
        (ended(1, '{"outcome": "Succeeded"}'), "Failed", "TaskFailed"),
        (ended(0, conditions=[{"type": "DisruptionTarget", "status": "True"}]), "Abandoned", None),
        (ended(0, reason="Evicted"), None, "Evicted"),
        (ended(0, reason="DeadlineExceeded"), None, "DeadlineExceeded"),
    ],
)
def test_only_an_undisturbed_exit_with_0_is_a_success(status, outcome, reason):
    pod = pod_of()
    noted = pod["metadata"]["annotations"]
    noted["headrace.dev/engine"] = json.dumps(json.loads(noted["headrace.dev/engine"]) | {"is_task": True})
    pod["metadata"] |= {"uid": "u", "resourceVersion": "1", "creationTimestamp": "2026-12-01T00:00:00Z"}
    engine = observation_of(pod | {"status": status}).engine
    assert (engine.report and engine.report.outcome, (engine.report or engine).reason) == (outcome, reason)
