"""The commands that act on pods."""

import json

from tests.support.command import as_process
from tests.support.manifests import resource
from tests.support.site import job
from tests.support.waiting import eventually


def headrace(site, *arguments):
    where = ["--kubeconfig", site.kube.cluster.kubeconfig, "--namespace", site.kube.name]
    return as_process(*arguments, *where, code=0, timeout=180).stdout


def test_a_stop_waits_for_the_pod_s_own_grace_and_a_hold_fences_it_meanwhile(site):
    pod = site.start_numbers(podTemplate={"spec": {"terminationGracePeriodSeconds": 3600}})
    assert '"event": "started"' in headrace(site, "logs", "numbers")
    (run,) = json.loads(headrace(site, "history", "job/numbers", "-o", "json"))
    assert (run["versions"][0]["version"], run["engines"]) == (1, 1)
    assert '"event": "started"' in headrace(site, "logs", "numbers", "--run", run["id"])
    site.signal(pod, "STOP")
    headrace(site, "stop", "numbers")
    assert eventually(lambda: site.engine()["metadata"].get("deletionGracePeriodSeconds")) == 3600
    headrace(site, "hold", "numbers")
    eventually(lambda: site.engine()["metadata"]["deletionGracePeriodSeconds"] == 1)
    committed = site.status()["records"]["out"]
    site.signal(pod, "CONT")
    site.wait_for_reason("Held")
    assert site.status()["records"]["out"] == committed
    assert site.status()["drained"] is False
    headrace(site, "release", "numbers")
    headrace(site, "start", "numbers")
    site.assert_goes_on_and_counts_each_once()


def test_a_backfill_runs_each_date_in_a_pod_and_leaves_only_checkpoints(site):
    write = {"connection": "lake", "path": "days"}
    stages = [
        {"name": "in", "type": "inline", "config": {"records": [{"day": "${run.date}"}]}},
        {"name": "out", "type": "files.write", "inputs": ["in"], "config": write},
    ]
    site.kube.apply(
        site.claim("lake"),
        resource("Pipeline", "days", stages=stages),
        job("days", "days", schedule={"cron": "0 3 * * *"}, state="Stopped"),
    )
    site.wait_for_phase("Stopped", "days")
    for _ in range(2):
        headrace(site, "backfill", "days", "--from", "2020-02-28", "--to", "2020-02-29", "--parallel", "2")
        assert sorted(record["day"] for record in site.records("days")) == ["2020-02-28", "2020-02-29"]
    assert [each["metadata"]["name"] for each in site.kube.list("hjob")] == ["days"]
    eventually(lambda: not site.kube.list("pods"))
