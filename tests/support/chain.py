"""Three continuous Jobs in a chain, and an SLA on the last."""

from tests.support.manifests import resource
from tests.support.site import job

WINDOW, FOR = 10, 2
BROKEN, MENDED = {"suffix": "x"}, {"suffix": "0"}


def chain(**first):
    numbers = {"name": "in", "type": "generate", "config": {"follow": True, "rateLimit": 50}}
    check = {"name": "check", "type": "filter", "config": {"where": "CAST(id || ${suffix} AS BIGINT) >= 0"}}
    reads = {"connection": "lake", "path": "${from}/*.jsonl", "follow": True}
    copying = [{"name": "in", "type": "files.read", "config": reads}, _write("in", "${to}")]
    return [
        resource(
            "Pipeline",
            "count",
            parameters=[{"name": "suffix", "default": "0"}],
            stages=[numbers, {**check, "inputs": ["in"]}, _write("check", "one")],
        ),
        resource("Pipeline", "copy", parameters=[{"name": "from"}, {"name": "to"}], stages=copying),
        job("first", "count", **first),
        job("second", "copy", parameters={"from": "one", "to": "two"}),
        job("third", "copy", parameters={"from": "two", "to": "three"}),
        resource("Topology", "chain", jobs=["first", "second", "third"]),
    ]


def sla():
    bound = {"metric": "ThroughputRate", "min": 0.1, "window": f"{WINDOW}s", "for": f"{FOR}s"}
    return resource(
        "DataSLA", "flowing", topology="chain", job="third", notify=[{"connection": "hook"}], **bound
    )


def hook(url):
    """The Connection, and the Secret that holds its URL."""
    return [
        resource("Connection", "hook", type="http", secrets={"url": {"name": "hook", "key": "url"}}),
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hook"}, "stringData": {"url": url}},
    ]


def _write(source, path):
    config = {"connection": "lake", "path": path}
    return {"name": "out", "type": "files.write", "inputs": [source], "config": config}
