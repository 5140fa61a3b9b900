from tests.support import ROOT
from tests.support.manifests import resource
from tests.support.site import job

CURL = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--max-time", "30"]
UNTIL_READY = ["--retry", "60", "--retry-delay", "1", "--retry-max-time", "120", "--retry-all-errors"]


def test_a_post_to_the_service_is_answered_once_it_is_in_the_lake(site):
    lake = {"connection": "lake", "path": "numbers"}
    stages = [
        {"name": "in", "type": "http.listen", "config": {"anonymous": True}},
        {"name": "out", "type": "files.write", "inputs": ["in"], "config": lake},
    ]
    site.kube.apply(site.claim("lake"), resource("Pipeline", "numbers", stages=stages), job())
    service = site.kube.get("service", site.wait_for_phase("Running")["service"]["name"])
    request = ["--data-binary", '{"id": 7}', f"http://{service['spec']['clusterIP']}:8080/"]
    # The Service's address exists only in the cluster's own network.
    answer = site.kube.cluster.run(ROOT / "hack/cluster", "exec", *CURL, *UNTIL_READY, *request)
    assert answer == '{"accepted": 1}'
    assert {each["id"] for each in site.records()} == {7}
