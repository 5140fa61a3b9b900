"""Metrics, alerts, the dashboard and logs."""

import json
import re
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from headrace.backends.kube.pod import with_metrics_port
from headrace.control.loop.cache import Cache
from headrace.control.loop.entries import Stored
from headrace.control.monitoring.resources import JobMetrics
from headrace.control.monitoring.serving import serving_metrics
from headrace.engines.standard.run import run_engine
from headrace.engines.standard.stats import EngineStats
from tests.support import ROOT
from tests.support.cluster import run
from tests.support.command import headrace
from tests.support.engine import Rig
from tests.support.manifests import job, manifest, pipeline
from tests.support.release import CHART
from tests.support.replicas import replica as replica
from tests.support.servers import Package, free_port, program
from tests.support.waiting import eventually

PROMTOOL = Package(binary="promtool", debian="prometheus")
ALERTS = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
RULES = [rule for group in ALERTS["groups"] for rule in group["rules"]]
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
CODE = """
def transform(record, emit):
    context.metrics.count("seen")
    context.metrics.gauge("latest", record["id"])
    emit(record) if record["id"] % 5 else emit.error("a multiple of five")
"""
STAGES = [
    {"name": "numbers", "type": "generate", "config": {"count": 10, "follow": True}},
    {"name": "own", "type": "python", "inputs": ["numbers"], "onError": "Discard", "config": {"code": CODE}},
    {"name": "end", "type": "discard", "inputs": ["own"]},
]


def samples(text, name, *labels, **matching):
    found = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {
        " ".join(each.labels[label] for label in labels): each.value
        for each in found
        if each.name == name and matching.items() <= each.labels.items()
    }


def metrics_of(bodies):
    cache, registry = Cache(lambda _: None, lambda _: None), CollectorRegistry()
    for body in bodies:
        cache.put(Stored(body))
    registry.register(JobMetrics(cache))
    return generate_latest(registry).decode()


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """A scrape of an engine that has checkpointed, and its state folder."""
    rig = Rig(tmp_path_factory.mktemp("engine"), {"stages": STAGES}, {"checkpointInterval": "1s"})
    launch, stats, stop, address = rig.grant(), EngineStats(), threading.Event(), f"127.0.0.1:{free_port()}"
    with serving_metrics(address, launch, stats), ThreadPoolExecutor() as threads:
        running = threads.submit(lambda: run_engine(launch, rig.open_store(), rig.mounts, stop, stats=stats))
        try:
            eventually(lambda: running.done() or (stats.counted.out == 8 and stats.checkpoints))
            with urllib.request.urlopen(f"http://{address}/metrics") as answer:
                text = answer.read().decode()
        finally:
            stop.set()
        assert running.result().outcome == "Drained"
    return SimpleNamespace(text=text, state=rig.state_dir)


def test_an_engine_tells_its_counts_and_those_of_plugins(engine):
    text = engine.text
    own = {"namespace": "default", "hjob": "job", "hjob_instance": "0"}
    assert samples(text, "headrace_engine_records_total", "direction", **own) == {
        "in": 10,
        "out": 8,
        "errors": 2,
    }
    assert samples(text, "headrace_engine_stage_records_total", "stage", direction="in")["end"] == 8
    assert samples(text, "headrace_engine_stage_records_total", "stage", direction="errors")["own"] == 2
    assert samples(text, "headrace_engine_plugin_count_total", "stage", "name") == {"own seen": 10}
    assert samples(text, "headrace_engine_plugin_value", "stage", "name") == {"own latest": 9}
    assert samples(text, "headrace_engine_checkpoint_duration_seconds_count")[""] >= 1


def test_the_operator_tells_the_plugin_metrics_of_an_engine_that_has_ended(engine):
    stored = json.loads(headrace("status", "--state", engine.state, "-o", "json").stdout)["items"]
    its_job = job("job") | {"metadata": {"name": "job", "uid": "u", "resourceVersion": "1"}}
    values = samples(metrics_of([*stored, its_job]), "headrace_job_plugin_value", "stage", "name")
    assert values == {"own seen": 10, "own latest": 9}


@pytest.mark.parametrize(
    ("spec", "phase", "reasons"),
    [
        (None, None, ["Deleted"]),
        ({"state": "Stopped"}, "Stopped", ["Stopped"]),
        ({}, "Failed", ["Failing"]),
        ({}, "Succeeded", ["Finished"]),
        ({"after": ["other"]}, "Succeeded", ["Waiting"]),
        ({}, "Running", []),
    ],
)
def test_the_operator_tells_of_a_slot_that_is_not_read(engine, spec, phase, reasons):
    (stored,) = json.loads(headrace("status", "--state", engine.state, "-o", "json").stdout)["items"]
    its_job = job("job") | {"metadata": {"name": "job", "uid": "u", "resourceVersion": "1"}}
    jobs = [its_job | {"spec": its_job["spec"] | spec, "status": {"phase": phase}}] if phase else []
    assert samples(metrics_of([stored, *jobs]), "headrace_job_slot_idle_seconds", "reason") == {}
    stored["spec"]["state"] |= {"leftBehind": ["a slot"], "time": "2020-01-01T00:00:00Z"}
    idle = samples(metrics_of([stored, *jobs]), "headrace_job_slot_idle_seconds", "reason")
    assert [reason for reason, seconds in idle.items() if seconds > 86400] == reasons


def test_an_engine_runs_on_if_its_port_is_taken(tmp_path):
    launch, address = Rig(tmp_path, {"stages": STAGES}).grant(), f"127.0.0.1:{free_port()}"
    with serving_metrics(address, launch, EngineStats()), serving_metrics(address, launch, EngineStats()):
        assert urllib.request.urlopen(f"http://{address}/metrics").status == 200


@pytest.mark.parametrize(
    "spec",
    [
        {"hostNetwork": True, "containers": [{"name": "engine"}]},
        {"containers": [{"name": "engine", "env": [{"name": "HEADRACE_METRICS_ADDRESS", "value": ""}]}]},
    ],
)
def test_a_pod_template_can_do_without_the_port(spec):
    assert with_metrics_port({"spec": spec}) == {"spec": spec}


@pytest.mark.slow
@pytest.mark.xdist_group("starter")
def test_the_operator_tells_what_jobs_have_committed(starter):
    text = metrics_of(starter.items)
    records = samples(text, "headrace_job_records_total", "direction", hjob="orders")
    assert records == {"in": 6, "out": 4, "errors": 1}
    phases = samples(text, "headrace_job_phase", "hjob", "phase")
    assert phases == {"orders Succeeded": 1, "revenue Succeeded": 1, "broken Failed": 1, "lost Pending": 1}
    assert samples(text, "headrace_job_failures", "hjob") == {
        "orders": 0,
        "revenue": 0,
        "broken": 1,
        "lost": 0,
    }
    assert samples(text, "headrace_resource_status", "kind", "name", status="Stalled") == {"Job broken": 1}
    for moment in ("delivery", "success"):
        times = samples(text, f"headrace_job_last_{moment}_timestamp_seconds", "hjob")
        assert times.keys() == {"orders", "revenue"}
        assert times["orders"] <= times["revenue"]


@pytest.mark.slow
@pytest.mark.xdist_group("starter")
def test_each_log_line_about_a_job_is_json_with_the_job_and_its_run(starter):
    operator = [json.loads(line) for line in starter.log.splitlines()]
    for name in ("orders", "revenue", "broken"):
        body = starter.jobs[name]
        own = {"kind": "Job", "namespace": "default", "name": name, "run": body["status"]["runs"][0]["id"]}
        lines = list(map(json.loads, headrace("logs", name, "--state", starter.folder).stdout.splitlines()))
        assert len(lines) >= 2
        lines += [each for each in operator if each.get("name") == name and each.get("reason") == "Started"]
        assert lines[-1]["reason"] == "Started"
        assert [each for each in lines if not own.items() <= each.items()] == []


def test_lines_from_threads_libraries_and_crashes_are_labelled_too():
    script = """
import logging, sys, threading, warnings
from headrace.cli.logs import configure_logging, label_logs
sys.stderr = sys.stdout
configure_logging(as_json=True)
label_logs(name="orders", run="r1")
for work in (lambda: logging.getLogger("driver").error("lost"), lambda: warnings.warn("old"), lambda: 1 / 0):
    (thread := threading.Thread(target=work)).start()
    thread.join()
"""
    lines = map(json.loads, run(sys.executable, "-c", script).splitlines())
    assert [(each["level"], each["name"], each["run"]) for each in lines] == [
        (level, "orders", "r1") for level in ("error", "warning", "critical")
    ]


@pytest.mark.server("promtool")
def test_promtool_accepts_the_alerts_and_the_dashboards_queries(tmp_path, engine):
    promtool, cases = program(PROMTOOL), Path(__file__).with_name("alerts.test.yaml")
    queries = [
        {"record": f"q{n}", "expr": each.replace("$__rate_interval", "5m")} for n, each in enumerate(QUERIES)
    ]
    (tmp_path / "queries.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": queries}]}))
    run(promtool, "check", "rules", CHART / "files/alerts.yaml", tmp_path / "queries.yaml")
    run(promtool, "check", "metrics", stdin=engine.text)
    run(promtool, "test", "rules", cases)
    assert [rule["alert"] for rule in RULES if rule["alert"] not in cases.read_text()] == []


def exported(text):
    """Names, with or without samples."""
    endings = {"histogram": ("_bucket", "_sum", "_count"), "summary": ("_sum", "_count")}
    types = re.findall(r"^# TYPE (\S+) (\S+)", text, re.MULTILINE)
    return {name + ending for name, type_ in types for ending in ("", *endings.get(type_, ()))}


def test_all_that_the_chart_and_the_manual_name_is_exported_and_scraped(kube, replica, engine):
    sla = manifest("DataSLA", "clean", {"job": "a", "metric": "ErrorRatio", "max": 0.5, "window": "1h"})
    kube.apply(pipeline(), job("a"), sla)
    operator = replica()
    (pod,) = eventually(lambda: kube.list("pods"))
    text = operator.ask("/metrics")
    assert samples(text, "headrace_job_phase", "namespace", "hjob") == {f"{kube.name} a": 1}
    text += engine.text
    manual = (ROOT / "docs/monitoring.md").read_text().partition("## Logs")[0]
    queries = " ".join([*QUERIES, *(rule["expr"] for rule in RULES), json.dumps(DASHBOARD["templating"])])
    assert set(re.findall(r"\b(?:headrace|process)_\w+", queries + manual)) - exported(text) == set()
    for name, selector in re.findall(r"(headrace_\w+)\{(.*?)\}", queries):
        for sample in re.findall(rf"^{name}\{{(.*)\}}", text, re.MULTILINE):
            assert set(re.findall(r"(\w+)!?=", selector)) <= set(re.findall(r'(\w+)="', sample)), name

    settings = ",".join(f"monitoring.{each}.enabled=true" for each in ("podMonitor", "rules", "dashboard"))
    rendered = kube.cluster.helm("template", "headrace", CHART, "--set", f"crds.install=false,{settings}")
    made = {
        (each["kind"], each["metadata"]["name"]): each for each in filter(None, yaml.safe_load_all(rendered))
    }
    assert made["PrometheusRule", "headrace"]["spec"] == ALERTS
    assert json.loads(made["ConfigMap", "headrace-dashboard"]["data"]["headrace.json"]) == DASHBOARD
    targets = {"headrace": made["Deployment", "headrace"]["spec"]["template"], "headrace-engines": pod}
    for name, target in targets.items():
        monitor, labels = made["PodMonitor", name]["spec"], target["metadata"]["labels"]
        assert monitor["selector"].get("matchLabels", {}).items() <= labels.items()
        assert {each["key"] for each in monitor["selector"].get("matchExpressions", [])} <= labels.keys()
        ports = {each["name"]: each["containerPort"] for each in target["spec"]["containers"][0]["ports"]}
        port = ports[monitor["podMetricsEndpoints"][0]["port"]]
    assert {"name": "HEADRACE_METRICS_ADDRESS", "value": f":{port}"} in pod["spec"]["containers"][0]["env"]
