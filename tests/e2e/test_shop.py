"""The shop example, as its user would run it in a cluster."""

import csv
import json
import shutil

import pyarrow.parquet as pq
import yaml

from tests.support import ROOT
from tests.support.cluster import run
from tests.support.command import HEADRACE
from tests.support.manifests import condition
from tests.support.output import visible_files
from tests.support.pushing import followed_repository
from tests.support.site import numbers
from tests.support.waiting import eventually

SHOP = ROOT / "examples/shop"


def contents(lake):
    """What is in the lake, leaving aside file names and the times of errors."""

    def lines(folder):
        return [line for path in visible_files(lake / folder) for line in path.read_text().splitlines()]

    return {
        "orders": [row for path in visible_files(lake / "orders") for row in pq.read_table(path).to_pylist()],
        "review": lines("review"),
        "rejects": sorted(json.dumps({**json.loads(line), "time": None}) for line in lines("rejects")),
        "revenue": list(csv.DictReader(lines("revenue"))),
    }


def test_pods_give_the_same_files_as_up_and_a_rerun_reads_only_what_is_new(site, tmp_path):
    shutil.copytree(SHOP / "volumes/landing", site.volumes / "landing")
    site.claim("landing")
    site.claim("lake")
    site.kube.kubectl("apply", "-f", SHOP)
    site.wait_for_phase("Succeeded", "revenue")

    lake = contents(site.volumes / "lake")
    assert [len(lake[folder]) for folder in ("orders", "rejects", "review")] == [4, 3, 2]
    revenue = {row["country"]: row["revenue"] for row in lake["revenue"]}
    assert revenue == {"DE": "340.01", "SE": "640.00", "FR": "0.40"}
    assert "@" not in str(lake)
    assert site.status("clean-orders")["records"] == {"in": 8, "out": 6, "errors": 3}
    local = shutil.copytree(SHOP, tmp_path / "shop", ignore=shutil.ignore_patterns("lake", ".*"))
    run(*HEADRACE, "up", local, "--once", "--state", tmp_path / "state")
    assert lake == contents(local / "volumes/lake")

    first_day = (SHOP / "volumes/landing/orders/2026-12-01.jsonl").read_text()
    order = json.loads(first_day.splitlines()[0]) | {"order_id": 9, "country": "fr", "price": 1.5}
    (site.volumes / "landing/orders/2026-12-02.jsonl").write_text(json.dumps(order) + "\n")
    site.kube.patch("hjob", "clean-orders", {"spec": {"runToken": "day-2"}})
    eventually(lambda: [each["phase"] for each in site.status("revenue")["runs"]] == ["Succeeded"] * 2, 120)
    assert site.status("clean-orders")["records"]["in"] == 9
    totals = sorted((row["country"], row["revenue"]) for row in contents(site.volumes / "lake")["revenue"])
    assert totals == [("DE", "340.01"), ("FR", "3.40"), ("SE", "640.00")]


def test_it_runs_from_a_git_push(site, release, tmp_path):
    shutil.copytree(SHOP / "volumes/landing", site.volumes / "landing")
    site.claim("landing")
    site.claim("lake")
    files = {path.name: list(yaml.safe_load_all(path.read_text())) for path in SHOP.glob("*.yaml")}
    first = {"connections.yaml": files.pop("connections.yaml")}
    with followed_repository(release, site.kube, tmp_path / "git", first) as pusher:
        pusher.repository.commit(files)
        pusher.push()
        site.kube.kubectl("wait", "--for=create", "hjob/revenue", "--timeout=60s")
        site.wait_for_phase("Succeeded", "revenue")
        site.kube.kubectl("delete", "hgit/source")

    lake = contents(site.volumes / "lake")
    revenue = {row["country"]: row["revenue"] for row in lake["revenue"]}
    assert revenue == {"DE": "340.01", "SE": "640.00", "FR": "0.40"}
    assert "@" not in str(lake)


def test_an_edit_is_diffed_and_rolled_out_and_a_broken_one_changes_nothing(site):
    first = site.start_numbers()

    site.kube.apply(numbers(fields=[{"name": "twice", "expr": "id * 2"}]))
    second = site.engine(other_than=first)
    published = site.kube.get("hpipe", "numbers")["status"]
    assert published["version"] == 2
    assert [(each["stage"], each["field"]) for each in published["diff"]] == [("in", "config.fields")]
    eventually(lambda: any(record.get("twice") for record in site.records()))

    site.kube.apply(numbers(rateLimt=5))
    site.kube.kubectl("wait", "hpipe/numbers", "--for=condition=Stalled", "--timeout=60s")
    broken = site.kube.get("hpipe", "numbers")
    assert "rateLimit" in condition(broken, "Stalled")["message"]
    assert broken["status"]["version"] == 2
    site.wait_for_more()
    assert site.engine()["metadata"]["uid"] == second["metadata"]["uid"]
    assert site.status()["version"] == 2
    site.assert_goes_on_and_counts_each_once()
