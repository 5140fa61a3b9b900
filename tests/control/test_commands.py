"""`graph`, `export`, `topology` and `sla`, as a user runs them."""

import json
import subprocess
import xml.etree.ElementTree as ET
import zipfile
from itertools import combinations

import yaml

from headrace.analysis.discovery import Flow
from headrace.api.topology import Edge, Node, TopologyGraph
from headrace.cli import graph_svg, graph_text
from tests.reconcile.estate import copying
from tests.support import ROOT
from tests.support.chain import hook
from tests.support.command import HEADRACE, headrace
from tests.support.manifests import resource
from tests.support.site import job

SHOP = ROOT / "examples/shop"
SVG = "{http://www.w3.org/2000/svg}"
ODD = 'volume://lake/a "b" <c> &amp; [d] \\ #1; \x1b[31m'


def edges(result):
    return {(each["from"], each["to"]) for each in json.loads(result.stdout)["edges"]}


def graph_of(*pairs, alone=()):
    ids = sorted({*alone, *(end for pair in pairs for end in pair)})
    nodes = [Node(id=each, type="Job" if each.startswith("job/") else "System") for each in ids]
    return TopologyGraph(nodes=nodes, edges=[Edge.of(*pair) for pair in pairs])


def test_the_shop_offline():
    assert edges(headrace("graph", SHOP, "-o", "json")) == {
        ("volume://landing/orders", "job/clean-orders"),
        ("job/clean-orders", "volume://lake/orders"),
        ("job/clean-orders", "volume://lake/review"),
        ("job/clean-orders", "volume://lake/rejects"),
        ("volume://lake/orders", "job/revenue"),
        ("job/revenue", "volume://lake/revenue"),
    }
    assert "│ job/clean-orders │" in headrace("graph", SHOP, "-t", "shop").stdout


def test_mistakes_are_named(tmp_path):
    assert "did you mean 'shop'" in headrace("graph", SHOP, "-t", "shp", code=1).stderr
    assert "have no Job" in headrace("graph", tmp_path, code=1).stderr
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(job("a", "absent")))
    assert "'absent' has no published version" in headrace("graph", tmp_path).stderr
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(job("a", "absent", instances="many")))
    assert "a.yaml:" in headrace("graph", tmp_path, code=1).stderr


def test_a_name_stays_text_in_every_format():
    graph, shown = graph_of(("job/a", ODD)), ODD.replace("\x1b", "\\x1b")
    assert shown in graph_text.terminal(graph, 200) and shown in graph_text.terminal(graph, 20)
    assert shown in [each.text for each in ET.fromstring(graph_svg.svg(graph)).iter(f"{SVG}text")]
    assert "a #34;b#34; #60;c#62; #38;amp#59; #91;d#93;" in graph_text.mermaid(graph)
    assert '"volume://lake/a \\"b\\" <c> &amp;amp; [d] \\\\ #1; \\\\x1b[31m"' in graph_text.dot(graph)


def test_a_picture_with_cycles_and_islands_has_every_edge_and_no_box_on_another():
    pairs = [(f"job/{n}", f"s{(n * k) % 11}") for n in range(9) for k in (2, 5) if n or k == 2]
    graph = graph_of(*pairs, *((f"s{n}", f"job/{(n + 3) % 9}") for n in range(11)), ("x", "y"), alone=["z"])
    assert Flow(graph.nodes, graph.edges).cycles()
    root = ET.fromstring(graph_svg.svg(graph))
    assert len(root.findall(f"{SVG}path")) == len(graph.edges)
    boxes = [
        [float(x.get(name)) for name in ("x", "y", "width", "height")]
        for x in root.findall(f"{SVG}g/{SVG}rect")
    ]
    assert len(boxes) == len(graph.nodes)
    for a, b in combinations(boxes, 2):
        assert any(a[i] + a[i + 2] <= b[i] or b[i] + b[i + 2] <= a[i] for i in (0, 1))
    assert ET.fromstring(graph_svg.svg(TopologyGraph())).get("width").isdigit()


def test_a_topology_is_exported_updated_fixed_and_deleted(namespaces, receiver, tmp_path):
    here, there = namespaces
    bound = {"metric": "Freshness", "max": 0, "alertText": "y", "notify": [{"connection": "hook"}]}
    here.kube.apply(
        resource("Connection", "lake", type="volume", config={"claimName": "lake"}),
        resource("Pipeline", "a", **copying(["zero"], ["one"])),
        resource("Pipeline", "b", **copying(["one"], ["two"])),
        resource("Job", "a", pipeline={"name": "a", "version": 1}, after=["outside"]),
        *(job(name, "b") for name in ("b", "outside", "unrelated")),
        resource("Topology", "t", jobs=["a", "b"], autoFix=False),
        *hook(f"{receiver.url}/T0PSECRET"),
        json.dumps(resource("DataSLA", "fresh", job="b", topology="t", **bound)),
    )
    here.await_status("htopo", "t", version=1)
    here.kube.apply(resource("Pipeline", "a", **copying(["zero"], ["moved"])))
    here.await_status("htopo", "t", version=1, newPipelineVersionAvailable=True)
    first = edges(here("graph", "-t", "t", "-o", "json"))
    assert {("job/a", "volume://lake/one"), ("volume://lake/one", "job/b")} <= first

    here.await_status("hsla", "fresh", state="Breached", cause="job/a")
    here("sla", "ack", "fresh")
    here.await_status("hsla", "fresh", acknowledged=True)

    folder, archive = tmp_path / "export", tmp_path / "export.zip"
    assert "the Secret 'hook' with the key 'url'" in here("export", "t", "--out", folder).stdout
    assert "not empty" in here("export", "t", "--out", folder, code=1).stderr
    here("export", "--out", archive)
    texts = {path.name: path.read_text() for path in folder.iterdir()}
    with zipfile.ZipFile(archive) as packed:
        assert {name: packed.read(name).decode() for name in packed.namelist()} == texts
    assert not any(word in str(texts) for word in ("T0PSECRET", "unrelated", here.kube.name, "acknowledged"))
    headrace("validate", folder, "--complete")
    assert edges(headrace("graph", folder, "-t", "t", "-o", "json")) == first
    headrace_up = [*HEADRACE, "up", folder, "--once", "--state", tmp_path / "state"]
    subprocess.run(headrace_up, capture_output=True, timeout=120)
    assert edges(headrace("graph", "--state", tmp_path / "state", "-t", "t", "-o", "json")) == first
    there.kube.kubectl("apply", "-f", folder)
    there.await_status("htopo", "t", version=1, newPipelineVersionAvailable=True)
    assert edges(there("graph", "-t", "t", "-o", "json")) == first

    assert "pinned to version 2" in here("topology", "update", "t").stdout
    assert here.await_status("htopo", "t", newPipelineVersionAvailable=False)["version"] == 1
    assert "moved from version 1" in here("topology", "fix", "t").stdout
    here.await_status("htopo", "t", version=2, issues=[])
    assert edges(here("graph", "-t", "t", "--version", "1", "-o", "json")) == first

    here("topology", "delete", "t", code=2)
    assert "the present one" in here("topology", "delete", "t", "--version", "2", code=1).stderr
    here("topology", "delete", "t", "--version", "1")
    assert [x["spec"]["version"] for x in here.kube.list("hrev", "headrace.dev/topology")] == [2]
    here("topology", "delete", "t", "--all")
    assert (here.kube.list("htopo"), here.kube.list("hrev", "headrace.dev/topology")) == ([], [])
    assert len(here.kube.list("hjob")) == 4
