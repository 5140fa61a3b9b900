"""Which datasets are the same, and the graph that follows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.analysis.discovery import Access, Footprint, discover, footprint, names
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job
from headrace.api.pipeline import PipelineSpec
from headrace.api.topology import TopologySpec
from headrace.plugin.config import Dataset
from headrace.stages.storage.paths import matches


def job(name, stages, connections=None, **parameters):
    spec = PipelineSpec.model_validate({"stages": stages, "parameters": [{"name": x} for x in parameters]})
    body = {"metadata": {"name": name}, "spec": {"pipeline": {"name": "p"}, "parameters": parameters}}
    return footprint(Job.model_validate(body), spec, connections or {})


def pair(written, read, ours=None, theirs=None, family="files", **spec):
    def stage(verb, path, connection, **more):
        config = {
            "topic" if family == "kafka" else "path": path,
            **({"connection": "c"} if connection else {}),
        }
        return {"name": verb, "type": f"{family}.{verb}", "config": config, **more}

    numbers = {"name": "in", "type": "generate", "config": {"count": 1}}
    writer = job("w", [numbers, stage("write", written, ours, inputs=["in"])], {"c": ours})
    reader = job("r", [stage("read", read, theirs or ours)], {"c": theirs or ours})
    assert not writer.gaps + reader.gaps
    return discover([writer, reader], TopologySpec(jobs=[], **spec))


def named(written, read):
    return discover(
        Footprint(name, "p", accesses=(Access(name, "s", Dataset(id_), writes=name == "w"),))
        for name, id_ in (("w", written), ("r", read))
    )


def is_joined(flow):
    return "job/r" in flow.downstream("job/w")


def systems(flow):
    return [node.id for node in flow.nodes if node.type == "System"]


def brokers(*addresses, aliases=()):
    return ConnectionSpec(type="kafka", config={"brokers": list(addresses)}, aliases=list(aliases))


LAKE = ConnectionSpec(type="volume", config={"claimName": "lake"})


@pytest.mark.parametrize("theirs", [("b", "a"), ("B:9092", "c:9092"), ("a.",)])
def test_the_writer_lists_brokers_a_b_and_the_reader_b_a(theirs):
    flow = pair("orders", "orders", brokers("a", "b"), brokers(*theirs), "kafka")
    assert is_joined(flow)
    assert systems(flow) == ["kafka://a:9092/orders"]


@pytest.mark.parametrize("theirs", [("c", "d"), ("a:9093",)])
def test_the_same_topic_on_another_cluster(theirs):
    flow = pair("orders", "orders", brokers("a", "b"), brokers(*theirs), "kafka")
    assert not is_joined(flow)
    assert len(systems(flow)) == 2


@pytest.mark.parametrize("path", ["/tmp/orders", "orders"])
def test_the_same_pod_local_path_in_two_jobs(path):
    flow = pair(path, path)
    assert not is_joined(flow)
    assert systems(flow) == [f"file://{path}#r", f"file://{path}#w"]


def test_an_alias_joins_and_the_system_keeps_its_own_name():
    flow = pair("orders", "orders", brokers("z", aliases=["gateway:443"]), brokers("gateway:443"), "kafka")
    assert is_joined(flow)
    assert systems(flow) == ["kafka://z:9092/orders"]


def test_the_same_bucket_on_another_server_is_another_system_unless_it_is_an_alias():
    def bucket(endpoint, **more):
        return ConnectionSpec(type="s3", config={"bucket": "lake", "endpoint": endpoint}, **more)

    apart = pair("x", "x", bucket("https://one:9000"), bucket("https://two:9000"))
    assert systems(apart) == ["s3://lake/x#one:9000", "s3://lake/x#two:9000"]
    joined = pair(
        "x", "x", bucket("https://one:9000", aliases=["https://two:9000"]), bucket("https://two:9000")
    )
    assert is_joined(joined) and systems(joined) == ["s3://lake/x"]


@pytest.mark.parametrize(
    ("written", "read", "expected"),
    [
        ("orders", "orders/*.parquet", True),
        ("orders/", "/orders", True),
        ("orders", "orders2/", False),
        ("orders2", "orders/*.parquet", False),
        ("orders", "orders/country=DE/*.csv", True),
        ("orders/eu", "orders", True),
        ("orders/eu", "orders/*.parquet", False),
        ("orders/eu", "orders/*/*.parquet", True),
        ("orders/eu/2026", "orders/**/*.parquet", True),
        ("orders", "ord*/*.csv", True),
        ("orders", "*.csv", False),
        ("orders", "Orders", False),
        ("orders/${run.date}", "orders/2026-01-01/*.csv", True),
        ("orders/day=${run.date}", "orders/day=${run.date}/*.csv", True),
        ("orders-${run.date}", "orders-2026*/*.csv", True),
        ("orders-${run.date}", "returns-${run.date}", False),
    ],
)
def test_folders(written, read, expected):
    assert is_joined(pair(written, read, LAKE)) == expected


def test_the_folders_of_single_runs_are_one_system():
    assert systems(pair("orders/${run.date}", "orders/${run.date}/*.csv", LAKE)) == ["volume://lake/orders"]


@pytest.mark.parametrize(
    ("written", "read", "expected"),
    [
        ("postgres://DB/shop.public.orders", "postgresql://me@db:5432/shop.public.orders", True),
        ("postgres://db.data.svc.cluster.local/shop.public.a", "postgres://db.data/shop.public.a", True),
        ("postgres://db/shop.public.orders", "postgres://db:5432/shop.public.*", True),
        ("postgres://db/shop.public.*", "postgres://db/shop.public.orders", True),
        ("postgres://db/shop.public.*", "postgres://db/shop.*.orders", True),
        ("postgres://db/shop.public.*", "postgres://db/shop.private.*", False),
        ("postgres://db/shop.public.orders", "postgres://db/shop.public.orders2", False),
        ("postgres://db/shop.public.orders", "postgres://db/shop.public.Orders", False),
        ("snowflake://acme/shop.public.orders", "snowflake://ACME/SHOP.PUBLIC.ORDERS", True),
        ("mysql://[::1]/shop.orders", "mysql://[::1]:3306/shop.orders", True),
        ("mysql://db:1/shop.orders", "postgres://db:1/shop.orders", False),
        ("kafka://a/orders", "kafka://a/orders.eu", False),
        ("amqp://a/orders", "amqp://a/orders/eu", False),
        ("https://api:443/orders", "https://api/orders", True),
    ],
)
def test_tables_topics_and_queues(written, read, expected):
    assert is_joined(named(written, read)) == expected


_PARTS = st.lists(st.sampled_from(["a", "ab", "b"]), min_size=1, max_size=3).map("/".join)
_GLOBS = st.lists(st.sampled_from(["a", "ab", "a*", "*b", "?", "*", "**"]), min_size=1, max_size=4)


@given(st.sets(_PARTS, max_size=6), _GLOBS)
def test_no_writer_is_missed_whose_files_the_origin_would_read(folders, parts):
    glob = "/".join([*parts, "*.csv"])
    read = {folder for folder in folders if matches(glob, f"{folder}/part.csv")}
    assert read <= set(names.Written(folders, has_folders=True).feeding(glob))


def test_parameters_choose_the_datasets_and_error_destinations_are_marked():
    def write(name, *inputs):
        config = {"connection": "lake", "path": f"${{area}}/{name}"}
        return {"name": name, "type": "files.write", "inputs": list(inputs), "config": config}

    stages = [
        {"name": "in", "type": "generate", "config": {"count": 1}},
        {"name": "some", "type": "filter", "inputs": ["*.errors"], "config": {"where": "true"}},
        *(write("good", "in"), write("bad", "some"), write("both", "in", "some")),
    ]
    flow = discover([job("j", stages, {"lake": LAKE}, area="eu")])
    assert {edge.to.removeprefix("volume://lake/"): edge.type for edge in flow.edges} == {
        "eu/good": None,
        "eu/both": None,
        "eu/bad": "Errors",
    }
    assert job("j", stages, area="eu").gaps == ("there is no Connection 'lake'",)


def test_separate_keeps_each_job_apart():
    flow = pair("orders", "orders", LAKE, discovery="Separate")
    assert not is_joined(flow)
    assert systems(flow) == ["volume://lake/orders#r", "volume://lake/orders#w"]


def test_declared_systems_and_edges_join_the_discovered_ones():
    edges = [
        {"from": "volume://LAKE/out", "to": "warehouse"},
        {"from": "warehouse", "to": "job/r"},
        {"from": "job/r", "to": "job/elsewhere"},
    ]
    outside = [{"id": "warehouse", "description": "Loaded by hand"}, {"id": "island"}]
    flow = pair("out", "in", LAKE, systems=outside, edges=edges)
    assert flow.downstream("job/w") == ["volume://lake/out", "warehouse", "job/r"]
    assert systems(flow) == ["island", "volume://lake/in", "volume://lake/out", "warehouse"]
    assert flow.nodes[-1].description == "Loaded by hand"
