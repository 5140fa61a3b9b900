"""From an order to a pod, and from a pod's status to an engine."""

import subprocess
import sys
from datetime import datetime

import pytest

from headrace.api.connection import ConnectionSpec
from headrace.api.plan import Report
from headrace.backends.kube.observations import observation_of
from headrace.backends.kube.pod import LAUNCH_ANNOTATION
from headrace.backends.launches import decode_launch, decode_report, encode_launch, encode_report
from headrace.control.ports import RefusedError
from tests.support.backends import order_of, pod_of

THEN = "2026-12-01T00:00:00Z"


def test_a_template_adds_to_the_pod_by_name():
    engine = {
        "name": "engine",
        "image": "mine:2",
        "env": [{"name": "TZ", "value": "UTC"}],
        "resources": {"limits": {"memory": "128Mi"}},
    }
    spec = {
        "containers": [{"name": "proxy", "image": "proxy:1"}, engine],
        "volumes": [{"name": "scratch", "ephemeral": {}}],
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "securityContext": {"runAsUser": None},
    }
    pod = pod_of({"metadata": {"labels": {"team": "shop"}}, "spec": spec})
    merged, proxy = pod["spec"]["containers"]
    assert (merged["image"], proxy) == ("mine:2", spec["containers"][0])
    assert [each["name"] for each in merged["env"]] == ["HOME", "TZ"]
    assert merged["resources"] == {"limits": {"memory": "128Mi"}, "requests": {"cpu": "100m"}}
    assert merged["securityContext"]["readOnlyRootFilesystem"]
    assert pod["spec"]["volumes"][0] == {"name": "scratch", "ephemeral": {}}
    assert len(pod["spec"]["tolerations"]) == 3
    assert "runAsUser" not in pod["spec"]["securityContext"]
    assert pod["spec"]["securityContext"]["runAsNonRoot"]
    assert pod["metadata"]["labels"]["team"] == "shop"


def test_a_template_cannot_change_what_fencing_relies_on():
    metadata = {
        "name": "other",
        "finalizers": ["x"],
        "labels": {"headrace.dev/job": "other"},
        "annotations": {LAUNCH_ANNOTATION: "{}"},
    }
    engine = {"name": "engine", "command": ["sh"], "args": [], "restartPolicy": "Always"}
    spec = {"restartPolicy": "Always", "automountServiceAccountToken": False, "containers": [engine]}
    assert pod_of({"metadata": metadata, "spec": spec}) == pod_of()
    plan = {"name": "headrace-plan", "emptyDir": {}}
    assert pod_of({"spec": {"volumes": [plan]}}) == pod_of()


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ({"containers": []}, "only metadata and spec, not containers"),
        ({"spec": "big"}, "podTemplate.spec must be a map"),
        ({"spec": {"containers": {"engine": {}}}}, "podTemplate.spec.containers must be a list"),
        ({"spec": {"volumes": ["data"]}}, "each item of podTemplate.spec.volumes must be a map"),
    ],
)
def test_a_malformed_template_is_refused_with_the_place(template, said):
    with pytest.raises(RefusedError, match=said):
        pod_of(template)


def test_only_the_named_secret_keys_are_mounted_and_each_claim_once():
    volume = ConnectionSpec(type="volume", config={"claimName": "lake"})
    keys = ConnectionSpec.model_validate({"type": "generic", "secrets": {"key": {"name": "db", "key": "pw"}}})
    spec = pod_of(connections={"a": volume, "b": volume, "c": keys})["spec"]
    volumes = {each["name"]: each for each in spec["volumes"]}
    mounts = {each["mountPath"]: each for each in spec["containers"][0]["volumeMounts"]}
    assert list(mounts) == ["/tmp", "/headrace/plan", "/headrace/secrets", "/headrace/volumes/lake"]
    [source] = volumes[mounts["/headrace/secrets"]["name"]]["projected"]["sources"]
    assert (source["secret"]["name"], source["secret"]["items"]) == ("db", [{"key": "pw", "path": "db/pw"}])
    # The kubelet never updates a subPath mount, and rotation needs that it does.
    assert "subPath" not in mounts["/headrace/secrets"]
    assert [each["readOnly"] for each in list(mounts.values())[1:]] == [True, True, False]


def seen(status, **metadata):
    pod = pod_of()
    pod["metadata"] |= {"uid": "u", "resourceVersion": "1", "creationTimestamp": THEN, **metadata}
    return observation_of({**pod, "status": status})


def container(**state):
    return {
        "containerStatuses": [{"name": "proxy", "state": {"running": {}}}, {"name": "engine", "state": state}]
    }


@pytest.mark.parametrize(
    ("status", "state", "reason"),
    [
        ({}, "Starting", None),
        (container(waiting={"reason": "ContainerCreating"}), "Starting", None),
        (container(waiting={"reason": "ImagePullBackOff"}), "Starting", "ImagePull"),
        (container(waiting={"reason": "CreateContainerConfigError"}), "Starting", "ConfigError"),
        (container(running={}), "Running", None),
        (container(terminated={"reason": "OOMKilled", "exitCode": 137}), "Ended", "OutOfMemory"),
        (container(terminated={"reason": "Error", "exitCode": 137}), "Ended", "Killed"),
        (container(terminated={"reason": "Error", "exitCode": 139}), "Ended", "Crashed"),
        (container(terminated={"exitCode": 1, "message": '{"outcome": "Fai'}), "Ended", "Crashed"),
        (container(terminated={"exitCode": 0, "message": '{"outcome": "Drained"}'}), "Ended", None),
        ({"phase": "Failed", "reason": "Evicted"}, "Ended", "Evicted"),
    ],
)
def test_the_state_of_a_pod(status, state, reason):
    observation = seen(status)
    assert (observation.engine.state, observation.engine.reason, observation.lost_at) == (state, reason, None)


def test_a_pod_that_outstays_its_deletion_is_lost_and_one_that_is_merely_unready_is_not():
    deleted = seen(
        container(running={}), deletionTimestamp="2026-12-01T00:00:30Z", deletionGracePeriodSeconds=30
    )
    assert deleted.engine.stopping_since == datetime.fromisoformat(THEN)
    assert deleted.lost_at == datetime.fromisoformat("2026-12-01T00:01:30Z")
    unready = [
        {"type": each, "status": "False", "lastTransitionTime": THEN} for each in ("Ready", "ContainersReady")
    ]
    assert seen({**container(running={}), "conditions": unready}).lost_at is None


def test_a_stranger_with_the_labels_is_no_engine():
    assert seen({}, annotations={}) is None


def test_a_large_launch_and_a_long_report_still_fit():
    launch = order_of().launch
    large = launch.but(plan=launch.plan.but(parameters={"none": None, "text": "å" * 400_000}))
    assert len(encode_launch(large)) < 256 * 1024
    assert decode_launch(encode_launch(large)) == large
    with pytest.raises(ValueError, match="engine image of the operator's release"):
        decode_launch(encode_launch(launch.but(format_version=99)))
    encoded = encode_report(Report(outcome="Failed", message='"å\n' * 9000))
    assert len(encoded) <= 4096
    assert decode_report(encoded).message.startswith('"å\n')


def test_structlog_loads_without_rich_which_can_still_be_had():
    code = "import sys; from headrace.cli.tuning import import_structlog_alone; import_structlog_alone()"
    code += "; print('structlog' in sys.modules, 'rich' in sys.modules); import rich.console"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "True False\n"


def test_an_engine_imports_no_kubernetes_client():
    modules = "headrace.backends.kube.checkpoints, headrace.backends.launches, headrace.engines.standard.run"
    code = f"import sys, {modules}; from headrace.cli.main import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "headrace.cli.engine" in loaded
    assert not {"kopf", "kubernetes", "aiohttp"} & set(loaded)
