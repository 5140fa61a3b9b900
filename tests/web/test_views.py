"""What the server works out for the page."""

from datetime import timedelta

import pytest

from headrace.api.job import Job
from headrace.web.snapshot import read_snapshot
from headrace.web.views.job import job_view
from headrace.web.views.overview import overview
from headrace.web.views.rates import chart
from headrace.web.views.system import system_view
from headrace.web.views.versions import commit_url, pipeline_view, topology_view
from tests.reconcile.estate import copying
from tests.web.estates import LAKE, Shop, cleaning, counts
from tests.web.pages import MemoryStore


@pytest.fixture
def shop():
    return Shop()


def edge(shop, source, target):
    return next(
        each for each in overview(shop.snapshot())["edges"] if (each["from"], each["to"]) == (source, target)
    )


def chart_of(shop, job, window=""):
    found = shop.get(Job, job)
    return chart(found, shop.snapshot().checkpoints(found), shop.now, window)


def test_each_edge_has_the_rate_of_its_own_stage_over_all_instances(shop):
    shop.copy("fan", "left right", "both", instances=2)
    shop.settle()
    shop.deliver(
        "fan", stages={"in0": counts(9, 9, rate=3), "in1": counts(1, 1, rate=0.5), "out0": counts(10, 10)}
    )
    assert [edge(shop, f"{LAKE}/{side}", "job/fan")["rate"] for side in ("left", "right")] == [6, 1]
    assert edge(shop, "job/fan", f"{LAKE}/both")["records"] == 20


def test_the_rate_of_an_engine_that_has_gone_quiet_is_zero(shop):
    shop.deliver("lone", stages={"in0": counts(9, 9, rate=3)})
    shop.advance(seconds=30)
    quiet = edge(shop, f"{LAKE}/x", "job/lone")
    assert (quiet["rate"], quiet["records"]) == (0, 9)


def test_a_steady_flow_is_a_level_line_up_to_its_last_commit(shop):
    shop.flow(["lone"], seconds=60, records=100)
    shop.advance(seconds=4)
    assert chart_of(shop, "lone")["in"] == [0] * 54 + [20] * 6


def test_a_run_after_a_pause_is_a_spike_in_the_shortest_window_that_has_it(shop):
    shop.deliver("lone", records=1)
    shop.sleep(hours=2)
    shop.deliver("lone", records=660, errors=60)
    shop.now += timedelta(minutes=30)
    drawn = chart_of(shop, "lone")
    spikes = {name: [(at, rate) for at, rate in enumerate(drawn[name]) if rate] for name in ("out", "errors")}
    assert (drawn["window"], spikes) == ("1h", {"out": [(29, 10)], "errors": [(29, 1)]})


def test_a_commit_that_changed_only_the_job_is_named_and_older_ones_are_not(shop):
    shop.break_b()
    assert job_view(shop.snapshot(), "b")["changes"]["others"] == []
    shop.push("Job", "b", {"pipeline": {"name": "b"}, "state": "Stopped"}, "3", "Stop it")
    shop.settle()
    (other,) = overview(shop.snapshot())["changes"]["job/b"]["others"]
    assert (other["kind"], other["commit"]["id"]) == ("Job", "3" * 40)


def test_columns_are_traced_through_other_jobs(shop):
    shop.apply("Pipeline", "c", copying(["two"], ["three"]))
    view = system_view(shop.snapshot(), f"{LAKE}/three")
    columns = {each["name"]: each for each in view["columns"]}
    assert columns["total"]["madeBy"] == [{"job": "b", "stage": "priced", "formula": "quantity * price"}]
    assert columns["total"]["sources"] == [
        {"system": f"{LAKE}/zero", "column": x} for x in ("price", "quantity")
    ]
    assert (columns["email"]["mask"], columns["total"]["mask"]) == ("hashed", None)
    assert view["othersFrom"] == [f"{LAKE}/zero"]


def test_a_system_names_the_stages_that_use_its_columns(shop):
    columns = system_view(shop.snapshot(), f"{LAKE}/one")["columns"]
    users = {each["name"]: [use["stage"] for use in each["usedBy"]] for each in columns}
    assert users == {"email": ["private"], "price": ["priced"], "quantity": ["priced"], "status": ["keep"]}


def test_versions_are_compared_and_a_draft_is_set_apart(shop):
    for where in ("a = 2", "a = 3"):
        shop.apply("Pipeline", "b", cleaning(where))
        shop.settle()
    shop.apply("Pipeline", "b", cleaning("a = 4", draft=True))
    shop.settle()
    view = pipeline_view(shop.snapshot(), "b", against="1")
    diffs = [view["unpublished"], view["versions"][0]["diff"], view["comparison"]]
    assert [(each["before"], each["after"]) for (each,) in diffs] == [
        ("a = 3", "a = 4"),
        ("a = 2", "a = 3"),
        ("status = 'paid'", "a = 3"),
    ]


def test_a_topology_version_tells_what_came_and_went(shop):
    shop.topology(jobs=["a", "b"])
    diff = topology_view(shop.snapshot(), "t")["versions"][0]["diff"]
    gone = {"job/c", f"{LAKE}/three", f"{LAKE}/two → job/c", f"job/c → {LAKE}/three"}
    assert {(each["change"], each["field"]) for each in diff} == {("Removed", each) for each in gone}


async def test_the_graph_is_discovered_anew_only_when_a_spec_changes(shop):
    store = MemoryStore(shop)
    first = await read_snapshot(store, "default")
    structure = first.structure()
    shop.deliver("a")
    second = await read_snapshot(store, "default", first)
    assert second.structure() is structure
    shop.apply("Connection", "lake", {"type": "volume", "config": {"claimName": "sea"}})
    third = await read_snapshot(store, "default", second)
    assert "volume://sea/one" in {each["id"] for each in overview(third)["nodes"]}


@pytest.mark.parametrize(
    ("repository", "page"),
    [
        ("https://example.com/a/b.git", "https://example.com/a/b/commit/1f"),
        ("http://example.com:3000/a/b/", "http://example.com:3000/a/b/commit/1f"),
        ("git@example.com:a/b.git", "https://example.com/a/b/commit/1f"),
        ("ssh://git@example.com:2222/a/b.git", "https://example.com/a/b/commit/1f"),
        ("file:///srv/repo", None),
        ("javascript:alert(1)//https://example.com/a", None),
    ],
)
def test_a_commit_links_only_to_a_web_page(repository, page):
    assert commit_url(repository, "1f") == page
