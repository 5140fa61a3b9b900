"""What can happen to the operator, and to the Helm release."""

import json
import shutil
from contextlib import contextmanager

import pytest

from tests.support.cluster import CommandError
from tests.support.manifests import condition, resource
from tests.support.namespace import Namespace, as_yaml
from tests.support.release import CHART, REPOSITORY
from tests.support.site import engine_container, job, numbers
from tests.support.waiting import eventually

JOB_STATUS = {"apiGroups": ["headrace.dev"], "apiVersions": ["v1"], "resources": ["jobs/status"]}


@contextmanager
def job_status_refused(kube):
    """Holds the operator at the moment when it has made its changes and not yet told of them."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": kube.name}}
    match = {
        "resourceRules": [{**JOB_STATUS, "operations": ["UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.name}},
    }
    policy = {"matchConstraints": match, "validations": [{"expression": "false"}]}
    binding = {"policyName": kube.name, "validationActions": ["Deny"]}
    manifests = as_yaml(
        {**head, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**head, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )

    def is_in_force():
        try:
            kube.kubectl("patch", "hjob/probe", "--subresource=status", "--type=merge", "--patch={}")
        except CommandError as error:
            return "ValidatingAdmissionPolicy" in str(error)

    kube.apply(manifests, job("probe", state="Stopped"))
    eventually(is_in_force)
    yield
    kube.kubectl("delete", "-f", "-", stdin=manifests)


def restarts(release, pod):
    return release.home.get("pod", pod["metadata"]["name"])["status"]["containerStatuses"][0]["restartCount"]


def test_an_operator_killed_between_creating_a_pod_and_writing_status_adopts_the_pod(site, release):
    with job_status_refused(site.kube):
        pod = site.start_numbers()
        assert site.status() == {"observedGeneration": -1}
        site.signal(release.leader(), "KILL")
    site.wait_for_phase("Running")
    assert [each["metadata"]["uid"] for each in site.kube.list("pods")] == [pod["metadata"]["uid"]]
    site.assert_goes_on_and_counts_each_once()


def test_a_frozen_leader_is_replaced_and_steps_down_when_thawed(site, release):
    leader = release.leader()
    site.signal(leader, "STOP")
    site.start_numbers()
    assert release.leader_name() != leader["metadata"]["name"]
    site.signal(leader, "CONT")
    eventually(
        lambda: restarts(release, leader) > leader["status"]["containerStatuses"][0]["restartCount"], 120
    )
    assert len(site.kube.list("pods")) == 1
    site.assert_goes_on_and_counts_each_once()


def test_upgrading_the_operator_with_20_jobs_running_and_100_resources_settled_writes_nothing(site, release):
    stages = [
        {"name": "in", "type": "generate", "config": {"count": 1, "follow": True}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    small = engine_container(resources={"requests": {"cpu": "10m"}})
    manifests = as_yaml(
        *(resource("Connection", f"c{number}", type="generic") for number in range(40)),
        *(resource("Pipeline", f"p{number}", stages=stages) for number in range(40)),
        *(job(f"j{number}", f"p{number}", podTemplate=small) for number in range(20)),
    )
    site.kube.apply(manifests)

    def is_settled():
        jobs = site.kube.list("hjob")
        states = {(each["status"]["records"]["out"], condition(each, "Ready")["reason"]) for each in jobs}
        return states == {(1, "Running")}

    def versions():
        everything = site.kube.list("headrace,pods")
        return {
            (each["kind"], each["metadata"]["name"]): each["metadata"]["resourceVersion"]
            for each in everything
        }

    eventually(is_settled, timeout=240, interval=2)
    before = versions()
    release.upgrade_image("next")
    # The new leader queues this after all that it found at its start.
    site.kube.apply(job("later", "p0", podTemplate=small))
    site.wait_for_reason("Running", name="later")

    after = versions()
    assert {key: after.get(key) for key in before} == before
    assert len(site.live_engines(None)) == 21
    assert site.kube.kubectl("diff", "-f", "-", stdin=manifests) == ""
    assert {each["metadata"]["generation"] for each in site.kube.list("hconn,hpipe,hjob")} == {1}
    old = site.engine("j0")
    site.kube.patch("hjob", "j0", {"spec": {"runToken": "again"}})
    assert site.engine("j0", other_than=old)["spec"]["containers"][0]["image"] == f"{REPOSITORY}:next"


def test_with_the_operator_down_engines_run_on_and_a_deleted_one_returns_after_it(site, release):
    pod = site.start_numbers()
    release.install(replicaCount=0)
    site.wait_for_more()
    site.kube.kubectl("delete", "pod", pod["metadata"]["name"])
    assert site.kube.list("pods") == []
    release.install()
    site.assert_goes_on_and_counts_each_once()


def test_a_new_crd_field_arrives_with_helm_upgrade(site, release, tmp_path):
    newer = job(state="Stopped", colour="red")
    with pytest.raises(CommandError, match="colour"):
        site.kube.apply(newer)
    chart = shutil.copytree(CHART, tmp_path / "chart")
    crd = chart / "templates/crds/jobs.yaml"
    indent = "\n" + " " * 14
    crd.write_text(
        crd.read_text().replace(f"{indent}runToken:", f"{indent}colour: {{type: string}}{indent}runToken:")
    )
    release.install(chart)
    eventually(lambda: site.kube.apply(newer))
    site.wait_for_phase("Stopped")
    assert site.kube.get("hjob", "numbers")["spec"]["colour"] == "red"


def test_helm_uninstall_keeps_crds_resources_and_checkpoints_and_a_new_install_adopts_them(site, release):
    pod = site.start_numbers()
    before = {each["metadata"]["uid"] for each in site.kube.list("headrace")}
    release.uninstall()
    site.wait_for_more()
    assert {each["metadata"]["uid"] for each in site.kube.list("headrace")} == before
    assert len(site.kube.list("hckpt")) == 1
    release.install()
    release.leader()
    assert site.engine()["metadata"]["uid"] == pod["metadata"]["uid"]
    site.assert_goes_on_and_counts_each_once()


def test_a_namespace_is_deleted_with_its_engine_dead_and_the_operator_gone(site, release):
    pod = site.start_numbers()
    release.install(replicaCount=0)
    site.signal(pod, "KILL")
    site.kube.remove()
    eventually(lambda: site.kube.get("namespace", site.kube.name) is None, timeout=120)


def test_with_listed_namespaces_it_serves_those_and_has_no_right_elsewhere(site, release):
    other = Namespace.create(site.kube.cluster)
    release.install(watchNamespaces=[site.kube.name])
    other.apply(numbers())
    site.start_numbers()
    site.assert_goes_on_and_counts_each_once()
    assert other.get("hpipe", "numbers")["status"] == {"observedGeneration": -1}
    rights = other.kubectl(
        "auth", "can-i", "--list", f"--as=system:serviceaccount:{release.home.name}:headrace"
    )
    assert "headrace.dev" not in rights
    assert "pods" not in rights
    other.remove()


def test_an_engine_may_reach_its_own_checkpoints_and_nothing_else(site):
    account = site.start_numbers()["spec"]["serviceAccountName"]
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": site.kube.name},
    }
    user = f"--as=system:serviceaccount:{site.kube.name}:{account}"
    answer = site.kube.kubectl(
        "create", "--validate=false", "-f", "-", "-o", "json", user, stdin=json.dumps(review)
    )
    rules = json.loads(answer)["status"]["resourceRules"]
    own = [rule for rule in rules if not rule["resources"][0].startswith("selfsubject")]
    assert sorted((rule["verbs"], rule["resources"], rule["resourceNames"]) for rule in own) == [
        (["get"], ["checkpoints"], ["numbers-0", "numbers-1"]),
        (["update"], ["checkpoints"], ["numbers-0"]),
    ]
