"""The chart's values and rights, on a real API server. tests/e2e runs it on a node."""

import pytest
import yaml

import headrace
from tests.support.chart import may
from tests.support.cluster import CommandError
from tests.support.manifests import resource
from tests.support.release import CHART
from tests.support.waiting import eventually


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == headrace.__version__


def test_the_operator_can_neither_list_secrets_nor_gain_rights(kube, install):
    install()
    operator = f"system:serviceaccount:{kube.name}:headrace"
    eventually(lambda: may(kube, operator, "get secrets"))
    assert may(kube, operator, "watch jobs.headrace.dev --all-namespaces")
    refused = [
        "list secrets",
        "watch secrets",
        "escalate roles",
        "bind clusterroles",
        "create pods --subresource=exec",
        "update leases/other",
    ]
    assert [action for action in refused if may(kube, operator, action)] == []


def test_the_built_in_roles_cover_headrace(kube, install):
    install()
    for role in ("view", "edit"):
        kube.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    eventually(lambda: may(kube, "edit", "create jobs.headrace.dev") and may(kube, "view", "list hjob"))
    assert not may(kube, "view", "create jobs.headrace.dev")

    def apply_an_export(user, version):
        revision = resource("Revision", "pipeline-p-v1", digest="sha256:0", version=version)
        revision["spec"] |= {"kind": "Pipeline", "name": "p"}
        kube.kubectl("apply", f"--as={user}", "-f", "-", stdin=yaml.safe_dump(revision))

    with pytest.raises(CommandError, match="forbidden"):
        apply_an_export("view", 1)
    apply_an_export("edit", 1)
    apply_an_export("edit", 1)
    with pytest.raises(CommandError, match="a Revision never changes"):
        apply_an_export("edit", 2)


def test_values_reach_pods_that_meet_the_restricted_level(kube, install):
    install(
        "image.repository=registry.test/hr", "image.tag=v9", "image.pullSecrets={key}", "podLabels.team=data"
    )
    pods = eventually(lambda: len(found := kube.list("pods", "team=data")) == 2 and found)
    spec = pods[0]["spec"]
    assert (spec["enableServiceLinks"], spec["imagePullSecrets"]) == (False, [{"name": "key"}])
    assert spec["containers"][0]["image"] == "registry.test/hr:v9"
    wanted = {"--engine-image=registry.test/hr:v9", "--engine-image-pull-secret=key"}
    assert wanted <= set(spec["containers"][0]["args"])


@pytest.mark.parametrize("setting", ["image.tga=1", "replicaCount=two", "watchNamespaces={Shop}"])
def test_a_wrong_value_is_refused_by_name(install, setting):
    with pytest.raises(CommandError, match=r"(?s)schema.*" + setting.partition("=")[0].rpartition(".")[2]):
        install(setting)


def test_the_allowed_hosts_reach_the_operator(kube, install):
    install("allowedHosts={*.example.com,hooks.test:8443}")
    arguments = kube.get("deployment", "headrace")["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"--allowed-host=*.example.com", "--allowed-host=hooks.test:8443"} <= set(arguments)


@pytest.mark.parametrize("enabled", [True, False])
def test_the_web_page_has_a_service_unless_it_is_turned_off(kube, install, enabled):
    install(f"web.enabled={str(enabled).lower()}", "web.service.port=8000")
    container = kube.get("deployment", "headrace")["spec"]["template"]["spec"]["containers"][0]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    service = kube.get("service", "headrace-web")
    if enabled:
        (port,) = service["spec"]["ports"]
        assert port["port"] == 8000 and f"--web-port={ports[port['targetPort']]}" in container["args"]
    else:
        assert service is None and not any("--web-port" in each for each in container["args"])


def test_a_shard_may_claim_namespaces_and_change_no_other_lease(kube, install):
    with pytest.raises(CommandError, match="not both"):
        install("shard=east", "watchNamespaces={shop}")
    install("shard=east")
    (container,) = kube.get("deployment", "headrace")["spec"]["template"]["spec"]["containers"]
    assert "--shard=east" in container["args"]
    operator = f"system:serviceaccount:{kube.name}:headrace"
    eventually(lambda: may(kube, operator, "list namespaces"))
    actions = ["create leases", "get leases/other", "update leases/headrace-shard", "update leases/other"]
    assert [may(kube, operator, f"{each} --namespace=default") for each in actions] == [
        True,
        True,
        True,
        False,
    ]
