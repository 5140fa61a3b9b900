import json

import pytest
import yaml

from tests.support.cluster import CommandError
from tests.support.command import HEADRACE


def test_tail_takes_the_right_to_forward_ports(site, tmp_path):
    site.start_numbers()
    kube, cluster = site.kube, site.kube.cluster
    kube.kubectl("create", "serviceaccount", "reader")
    kube.kubectl("create", "role", "reader", "--verb=get,list", "--resource=jobs.headrace.dev,pods")
    kube.kubectl("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={kube.name}:reader")
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": kube.kubectl("create", "token", "reader").strip()}
    (tmp_path / "reader").write_text(yaml.safe_dump(config))
    tail = [*HEADRACE, "tail", "numbers", "in", "-n", kube.name, "--limit", 2]

    lines = cluster.run(*tail, "--where", "id % 10 = 7").splitlines()
    assert [json.loads(line)["id"] % 10 for line in lines] == [7, 7]
    with pytest.raises(CommandError, match=r"403 to .*/portforward"):
        cluster.run(*tail, "--kubeconfig", tmp_path / "reader")
