"""An SLA over three chained Jobs, on real pods."""

import json
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

from tests.support.chain import BROKEN, FOR, MENDED, WINDOW, chain, hook, sla
from tests.support.waiting import eventually

# It prints its port and then each request's body, and ends with its standard input.
RECEIVER = """
import http.server, sys, threading
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(204)
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
"""


@contextmanager
def webhook_beside_the_leader(release, log):
    """Yields its URL, which is on the loopback of the operator's pod."""
    pod = release.leader()["metadata"]["name"]
    command = ["kubectl", "-n", release.home.name, "exec", "-i", pod, "--", "python", "-c", RECEIVER]
    with (
        log.open("w") as out,
        subprocess.Popen(command, env=release.home.cluster.env, stdin=subprocess.PIPE, stdout=out),
    ):
        yield f"http://127.0.0.1:{eventually(log.read_text).strip()}/hook-path-is-secret"


def test_breaking_the_first_of_three_jobs_alerts_once_names_it_and_resolves(site, release, tmp_path):
    log = tmp_path / "webhook.log"

    def alerts():
        return [json.loads(line) for line in log.read_text().splitlines()[1:]]

    def status_when(state):
        return eventually(
            lambda: (now := site.kube.get("hsla", "flowing")["status"])["state"] == state and now, 120
        )

    site.kube.apply(site.claim("lake"), *chain())
    with webhook_beside_the_leader(release, log) as url:
        eventually(lambda: site.records("three"), timeout=120)
        site.kube.apply(*hook(url), sla())
        status_when("Met")

        broken_at = datetime.now(UTC)
        site.kube.patch("hjob", "first", {"spec": {"parameters": BROKEN}})
        breached = status_when("Breached")
        took = (datetime.fromisoformat(breached["alerts"][0]["time"]) - broken_at).total_seconds()
        print(f"breached after {took:.1f} s")
        assert took <= WINDOW + FOR + 15
        assert breached["cause"] == "job/first"
        assert {"job/second", "job/third", "volume://lake/three"} <= set(breached["impact"])
        eventually(alerts)
        leader = f"/api/v1/namespaces/{release.home.name}/pods/{release.leader_name()}:8080/proxy/metrics"
        series = (
            f'headrace_sla_breached{{metric="ThroughputRate",namespace="{site.kube.name}",sla="flowing"}}'
        )
        assert f"{series} 1.0" in site.kube.kubectl("get", "--raw", leader)

        site.kube.patch("hjob", "first", {"spec": {"parameters": MENDED}})
        status_when("Met")
        eventually(lambda: alerts()[-1]["status"] == "resolved")
        assert [(each["status"], each["cause"]) for each in alerts()] == [
            ("firing", "job/first"),
            ("resolved", "job/first"),
        ]
    told = site.kube.kubectl("get", "hsla,hconn,events", "-o", "json")
    assert '"reason": "Breached"' in told
    assert "hook-path-is-secret" not in told + release.logs("--tail=-1")
    site.kube.delete("hsla", "flowing")
