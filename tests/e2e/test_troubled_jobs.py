"""Jobs whose pods cannot start or cannot go on: each says why, can be stopped, and holds up no other."""

from tests.support.manifests import resource
from tests.support.site import engine_container, job, numbers
from tests.support.waiting import eventually

BRIEF = resource(
    "Pipeline",
    "brief",
    stages=[
        {"name": "in", "type": "generate", "config": {"count": 3}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ],
)
STOP = {"spec": {"state": "Stopped"}}


def test_an_idle_an_unschedulable_and_a_crashing_job_all_stop(site):
    site.kube.apply(
        site.claim("lake"),
        numbers(count=1),
        job("idle"),
        job("unschedulable", podTemplate=engine_container(resources={"requests": {"cpu": "1000"}})),
        job("crashing", podTemplate=engine_container(env=[{"name": "PYTHONHOME", "value": "/none"}])),
    )
    site.wait_for_reason("Running", name="idle")
    assert "Insufficient cpu" in site.wait_for_reason("Unschedulable", name="unschedulable")["message"]
    site.wait_for_reason("BackOff", name="crashing")

    names = ("idle", "unschedulable", "crashing")
    for name in names:
        site.kube.patch("hjob", name, STOP)
    drained = {name: site.wait_for_phase("Stopped", name).get("drained") for name in names}
    assert drained["idle"] is True
    assert not drained["unschedulable"]
    assert site.live_engines(None) == []
    eventually(lambda: site.unfinished_pods(None) == [])


def test_a_hanging_job_and_a_bad_image_hold_up_no_other_and_a_correction_applies_at_once(site):
    hanging = site.start_numbers()
    site.signal(hanging, "STOP")
    site.kube.patch("hjob", "numbers", STOP)
    site.wait_for_reason("Stopping")
    site.kube.apply(BRIEF, job("bad", "brief", podTemplate=engine_container(image="localhost/missing:1")))
    assert "localhost/missing:1" in site.wait_for_reason("ImagePull", name="bad")["message"]

    site.kube.apply(job("other", "brief"), job("bad", "brief"))
    assert site.wait_for_phase("Succeeded", "other")["records"]["out"] == 3
    assert site.wait_for_phase("Succeeded", "bad")["records"]["out"] == 3


def test_a_hanging_engine_is_stopped_when_its_grace_ends_and_the_status_says_it_did_not_drain(site):
    site.signal(site.start_numbers(podTemplate={"spec": {"terminationGracePeriodSeconds": 2}}), "STOP")
    site.kube.patch("hjob", "numbers", STOP)
    assert site.wait_for_phase("Stopped")["drained"] is False


def test_running_out_of_memory_is_named_in_the_status(site):
    starved = engine_container(resources={"limits": {"memory": "32Mi"}})
    site.kube.apply(BRIEF, job("starved", "brief", podTemplate=starved, retry={"limit": 0}))
    failure = site.wait_for_phase("Failed", "starved")["failures"][0]
    assert failure["reason"] == "OutOfMemory"
    assert "memory" in failure["message"]


def test_a_pod_that_the_default_policy_refuses_is_named_in_the_status(site):
    site.kube.apply(BRIEF, job("root", "brief", podTemplate={"spec": {"securityContext": {"runAsUser": 0}}}))
    assert "enginePolicy.privileged" in site.wait_for_reason("ChangeRefused", name="root")["message"]
    assert site.kube.list("pods") == []


def test_names_of_63_characters_that_differ_only_at_the_end_run_apart(site):
    names = ["j" * 62 + end for end in "ab"]
    site.kube.apply(BRIEF, *(job(name, "brief") for name in names))
    assert [site.wait_for_phase("Succeeded", name)["records"]["in"] for name in names] == [3, 3]
