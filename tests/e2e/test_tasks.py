"""Tasks on a real node. Their image is Headrace's own, of which they use only the shell."""

import json

from tests.support.command import headrace
from tests.support.manifests import resource
from tests.support.release import REPOSITORY
from tests.support.waiting import eventually

PASSWORD = "correct-horse-battery"
REPORT = """
set -e
test ! -e /var/run/secrets/kubernetes.io/serviceaccount/token
mkdir -p "$LAKE_PATH/report"
printf '%s\\n' "$(id -u)" "$NOTE" "$API_PASSWORD" > "$LAKE_PATH/report/$HEADRACE_RUN_DATE.txt"
"""


def test_tasks_succeed_fail_and_time_out(site, release):
    def task(name, script, **spec):
        fields = {
            "image": f"{REPOSITORY}:{release.tag}",
            "command": ["sh", "-c", script],
            "env": [{"name": "NOTE", "value": "$(HOME) $$ ${run.date}"}],
            "reads": [{"connection": "api"}],
            "writes": [{"connection": "lake", "path": name}],
        }
        return resource("Job", name, task=fields, **spec)

    site.kube.apply(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "keys"},
            "stringData": {"mine": PASSWORD},
        },
        resource("Connection", "api", type="generic", secrets={"password": {"name": "keys", "key": "mine"}}),
        site.claim("lake"),
        task("slow", 'trap "exit 0" TERM; sleep 600 & wait', timeout="12s"),
        task("report", REPORT),
        task("broken", 'echo "login as $API_PASSWORD"; echo refused; exit 3', retry={"limit": 0}),
    )
    site.wait_for_phase("Succeeded", "report")
    (report,) = (site.volumes / "lake/report").iterdir()
    assert report.read_text().splitlines() == ["65532", f"$(HOME) $$ {report.stem}", PASSWORD]

    said = site.wait_for_reason("TaskFailed", name="broken")["message"]
    assert said == "the task exited with code 3. Its last lines: login as *** | refused"
    assert PASSWORD not in json.dumps(site.kube.list("hjob,hckpt,events")) + release.logs("--tail=-1")
    where = ["--kubeconfig", site.kube.cluster.kubeconfig, "--namespace", site.kube.name]
    assert headrace("logs", "broken", *where).stdout.endswith("refused\n")

    site.wait_for_reason("TimedOut", name="slow")
    eventually(lambda: site.kube.list("pods", "headrace.dev/job=slow") == [])
    assert [run["phase"] for run in site.status("slow")["runs"]] == ["Failed"]
