"""A podTemplate gives an engine no more than the chart's policy allows."""

import json
import subprocess

import pytest
import yaml

from headrace.backends.kube.policy import EnginePolicy
from headrace.control.ports import RefusedError
from tests.support.backends import pod_of
from tests.support.cluster import CommandError, run
from tests.support.command import HEADRACE
from tests.support.costly import DOUBLING, filtering
from tests.support.manifests import job, pipeline, ready
from tests.support.release import CHART
from tests.support.servers import free_port
from tests.support.waiting import eventually

CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
HELPER = {"name": "helper", "image": "helper:1", "securityContext": CONFINED}


def engine(**fields):
    return {"containers": [{"name": "engine", **fields}]}


def volume(**source):
    return {"volumes": [{"name": "extra", **source}]}


def enforce(spec, metadata=None, **policy):
    pod = pod_of({"spec": spec, "metadata": metadata or {}})
    EnginePolicy.model_validate(policy).enforce(pod, "headrace-job-a", "headrace:1")


EXCESSES = [
    ({"serviceAccountName": "admin"}, "serviceAccounts", ["default/admin"]),
    ({"serviceAccountName": "headrace-job-b"}, "serviceAccounts", ["*/headrace-job-*"]),
    ({"serviceAccountName": None}, "serviceAccounts", ["default/default"]),
    ({"serviceAccountName": "", "serviceAccount": "admin"}, "serviceAccounts", ["default/admin"]),
    (volume(hostPath={"path": "/data/in"}), "hostPaths", ["/data/"]),
    (volume(nfs={"server": "files", "path": "/"}), "volumeTypes", ["nfs"]),
    (volume(csi={"driver": "any"}), "volumeTypes", ["csi"]),
    ({"priorityClassName": "system-node-critical"}, "priorityClasses", ["system-*"]),
    ({"runtimeClassName": "plain"}, "runtimeClasses", ["plain"]),
    *(
        (spec, "hostNamespaces", True)
        for spec in (
            {"hostNetwork": True},
            {"hostPID": True},
            {"hostIPC": True},
            engine(ports=[{"containerPort": 80, "hostPort": 80}]),
            engine(livenessProbe={"httpGet": {"host": "other.test", "port": 80}}),
            engine(lifecycle={"preStop": {"httpGet": {"host": "other.test", "port": 80}}}),
        )
    ),
    *(
        (spec, "privileged", True)
        for spec in (
            {"securityContext": None},
            {"securityContext": {"runAsUser": 0}},
            {"securityContext": {"runAsNonRoot": None}},
            {"securityContext": {"seccompProfile": {"type": "Unconfined"}}},
            {"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}},
            engine(securityContext=None),
            engine(securityContext={"privileged": True}),
            engine(securityContext={"runAsUser": 0}),
            engine(securityContext={"allowPrivilegeEscalation": None}),
            engine(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}}),
            engine(securityContext={"capabilities": {"drop": []}}),
            engine(securityContext={"procMount": "Unmasked"}),
            engine(securityContext={"appArmorProfile": {"type": "Unconfined"}}),
            engine(securityContext={"seLinuxOptions": {"type": "spc_t"}}),
            engine(securityContext={"ofALaterRelease": True}),
            {"containers": [{"name": "helper", "image": "helper:1"}]},
            {"initContainers": [{**HELPER, "securityContext": {**CONFINED, "privileged": True}}]},
        )
    ),
    ({"nodeName": "first"}, "anyNode", True),
    ({"tolerations": [{"operator": "Exists"}]}, "anyNode", True),
    ({"tolerations": [{"key": "node-role.kubernetes.io/control-plane"}]}, "anyNode", True),
]


@pytest.mark.parametrize(("spec", "field", "value"), EXCESSES)
def test_each_excess_is_refused_until_the_value_that_is_named_allows_it(spec, field, value):
    with pytest.raises(RefusedError, match=rf"\(enginePolicy\.{field}\)"):
        enforce(spec)
    enforce(spec, **{field: value})


@pytest.mark.parametrize(
    ("spec", "policy"),
    [
        (volume(hostPath={"path": "/data/../etc"}), {"hostPaths": ["/data"]}),
        (volume(hostPath={"path": "/database"}), {"hostPaths": ["/data"]}),
        (volume(hostPath={"path": "/etc"}), {"volumeTypes": ["*"]}),
        ({"serviceAccountName": "writer"}, {"serviceAccounts": ["shop/writer"]}),
        (engine(image="other.test/a"), {"images": ["registry.test/*"]}),
        ({"initContainers": [HELPER]}, {"images": []}),
        (volume(image={"reference": "other.test/a"}), {"images": []}),
    ],
)
def test_an_allowance_covers_no_neighbour(spec, policy):
    with pytest.raises(RefusedError):
        enforce(spec, **policy)


def test_apparmor_is_not_left_by_its_annotation():
    annotations = {"container.apparmor.security.beta.kubernetes.io/engine": "unconfined"}
    with pytest.raises(RefusedError, match="apparmor"):
        enforce({}, {"annotations": annotations})


def test_everyday_templates_need_no_allowance():
    enforce({}, images=[])
    enforce(engine(image="mine:2", resources={"limits": {"memory": "1Gi"}}) | volume(secret={}))
    enforce({"initContainers": [HELPER], "tolerations": [{"key": "spot"}], "nodeSelector": {"pool": "a"}})
    enforce({"securityContext": {"runAsUser": 1001, "runAsGroup": 1001, "fsGroup": 1001}})


def test_the_chart_and_the_operator_have_the_same_defaults():
    assert yaml.safe_load((CHART / "values.yaml").read_text())["enginePolicy"] == EnginePolicy().dump()


def signed_in_as(kube, account, path):
    """An environment whose only credential is a token of that ServiceAccount."""
    config = yaml.safe_load(kube.cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": kube.kubectl("create", "token", account).strip()}
    path.write_text(yaml.safe_dump(config))
    return kube.cluster.env | {"KUBECONFIG": str(path)}


@pytest.fixture
def operator(kube, tmp_path):
    """The chart's operator, with its arguments and its token, where Pod Security stops nothing."""
    kube.kubectl("label", "namespace", kube.name, "pod-security.kubernetes.io/enforce-")
    values = {
        "crds": {"install": False},
        "rbac": {"aggregate": False},
        "webhook": {"enabled": False},
        "web": {"enabled": False},
        "replicaCount": 0,
        "watchNamespaces": [kube.name],
        "enginePolicy": {"serviceAccounts": [f"{kube.name}/cloud"], "hostPaths": ["/data"]},
    }
    settings = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    kube.cluster.helm("install", "headrace", CHART, "--namespace", kube.name, *settings)
    arguments = kube.get("deployment", "headrace")["spec"]["template"]["spec"]["containers"][0]["args"]
    command = [*HEADRACE, *arguments, "--host=127.0.0.1", f"--port={free_port()}"]
    with subprocess.Popen(command, env=signed_in_as(kube, "headrace", tmp_path / "operator")) as process:
        yield
        process.kill()


def test_with_the_charts_rights_an_engine_gets_what_the_policy_allows_and_no_more(kube, operator, tmp_path):
    kube.kubectl("create", "serviceaccount", "cloud")
    refused = {
        "account": ({"serviceAccountName": "headrace"}, f"ServiceAccount '{kube.name}/headrace'"),
        "path": (volume(hostPath={"path": "/etc"}), "the host path '/etc' (enginePolicy.hostPaths)"),
        "network": ({"hostNetwork": True}, "hostNetwork (enginePolicy.hostNamespaces)"),
        "root": ({"securityContext": {"runAsUser": 0}}, "runAsUser of 'engine', which must not be 0"),
    }
    allowed = {"serviceAccountName": "cloud", **volume(hostPath={"path": "/data/in"})}
    specs = {"plain": {}, "allowed": allowed} | {name: spec for name, (spec, _) in refused.items()}
    costly = filtering("costly", DOUBLING) | {"metadata": {"name": "costly"}}
    kube.apply(costly, pipeline(), *(job(name, podTemplate={"spec": spec}) for name, spec in specs.items()))

    def conditions():
        found = {each["metadata"]["name"]: ready(each) for each in kube.list("hjob")}
        return (
            all(each.get("reason") in ("ChangeRefused", "Unschedulable") for each in found.values()) and found
        )

    def jobs_with(kind):
        return {
            each["metadata"]["labels"]["headrace.dev/job"] for each in kube.list(kind, "headrace.dev/job")
        }

    found = eventually(conditions)
    assert [name for name, (_, words) in refused.items() if words not in found[name]["message"]] == []
    assert jobs_with("pods") == jobs_with("rolebindings") == {"plain", "allowed"}

    assert (
        "analysing this pipeline takes more"
        in eventually(lambda: ready(kube.get("hpipe", "costly")), timeout=300)["message"]
    )

    kube.patch("hjob", "root", {"spec": {"podTemplate": None}})
    eventually(lambda: "root" in jobs_with("pods"))

    env = signed_in_as(kube, "headrace-job-plain", tmp_path / "engine")

    def as_engine(*arguments, stdin=None):
        return run("kubectl", "--namespace", kube.name, *arguments, env=env, stdin=stdin)

    as_engine("replace", "-f", "-", stdin=as_engine("get", "hckpt", "plain-0", "-o", "json"))
    for action in ("get hckpt allowed-0", "get hckpt", "delete hckpt plain-0", "get secret any", "get pods"):
        with pytest.raises(CommandError, match="Forbidden"):
            as_engine(*action.split())
