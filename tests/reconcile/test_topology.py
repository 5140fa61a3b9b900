"""Versions, repairs and the order of starts and stops."""

from headrace.api.revision import Revision
from headrace.api.topology import FIX_ANNOTATION
from tests.reconcile.estate import copying


def versions(estate):
    return sorted(each.spec.version for each in estate.all(Revision) if each.spec.kind == "Topology")


def jobs(estate):
    return {node.id: node.version for node in estate.graph.nodes if node.type == "Job"}


def stopping(estate):
    return "".join(sorted(x.job for x in estate.pods.values() if x.stopping_since and x.state == "Running"))


def running(estate):
    return "".join(sorted(each.job for each in estate.pods.values() if each.state == "Running"))


def test_one_apply_is_one_version_and_progress_is_no_change(estate):
    estate.chain()
    assert versions(estate) == [1]
    assert ("volume://lake/one", "job/b") in [(edge.from_, edge.to) for edge in estate.graph.edges]
    before = estate.graph
    estate.flow("abc", 20)
    assert estate.graph == before


def test_auto_fix_publishes_a_new_pipeline_version_once_the_job_runs_it(estate):
    estate.chain()
    estate.apply("Pipeline", "c", copying(["two"], ["elsewhere"]))
    estate.settle()
    assert versions(estate) == [1]
    estate.drain("c")
    assert (versions(estate), jobs(estate)["job/c"], estate.graph.issues) == ([1, 2], 2, [])
    assert estate.told("Repaired") == ["the Job 'c' moved from version 1 of 'c' to version 2 of 'c'"]


def test_a_listed_job_that_is_deleted_leaves_the_graph_and_stays_a_condition(estate):
    estate.chain()
    estate.delete("Job", "c")
    estate.settle()
    assert list(jobs(estate)) == ["job/a", "job/b"]
    assert "volume://lake/three" not in str(estate.graph.nodes)
    assert estate.ready("t", "Topology") == ("Reconciling", "JobNotFound")


def test_without_auto_fix_a_repair_waits_and_consent_covers_only_that_repair(estate):
    spec = {"selector": {}, "autoFix": False}
    estate.chain(**spec)
    estate.delete("Job", "c")
    estate.apply("Pipeline", "b", copying(["one"], ["other"]))
    estate.settle()
    estate.drain("b")
    assert [(x.code, x.job) for x in estate.graph.issues] == [
        ("PipelineVersionChanged", "b"),
        ("JobDeleted", "c"),
    ]
    assert (versions(estate), estate.ready("t", "Topology")) == ([1], ("Stalled", "NeedsFix"))
    assert jobs(estate) == {"job/a": 1, "job/b": 1, "job/c": 1}

    estate.topology({FIX_ANNOTATION: estate.graph.pending}, **spec)
    assert (versions(estate), jobs(estate), estate.graph.issues) == ([1, 2], {"job/a": 1, "job/b": 2}, [])
    estate.delete("Job", "a")
    estate.settle()
    assert (versions(estate), estate.ready("t", "Topology")) == ([1, 2], ("Stalled", "NeedsFix"))


def test_taking_a_job_off_the_list_needs_no_fix(estate):
    estate.chain(autoFix=False)
    estate.delete("Job", "c")
    estate.topology(jobs=["a", "b"], autoFix=False)
    assert (versions(estate), estate.ready("t", "Topology")) == ([1, 2], ("Ready", "Published"))


def test_a_draft_is_shown_and_not_published(estate):
    estate.chain()
    estate.topology(jobs=["a"], draft=True)
    assert (versions(estate), estate.graph.version, list(jobs(estate))) == ([1], 1, ["job/a"])
    estate.topology(jobs=["a"], historyLimit=1)
    assert versions(estate) == [2]


def test_a_selector_follows_labels(estate):
    test = {"key": "tier", "operator": "NotIn", "values": ["test"]}
    estate.chain(selector={"matchLabels": {"team": "x"}, "matchExpressions": [test]})
    assert (versions(estate), estate.ready("t", "Topology")) == ([], ("Ready", "Empty"))
    estate.label("a", team="x")
    estate.label("b", team="x", tier="test")
    estate.settle()
    assert list(jobs(estate)) == ["job/a"]


def test_a_pinned_job_shows_that_a_new_pipeline_version_is_available(estate):
    estate.chain()
    estate.edit("a", pipeline={"name": "a", "version": 1})
    estate.settle()
    assert not estate.graph.new_pipeline_version_available
    estate.apply("Pipeline", "a", copying(["zero"], ["one", "more"]))
    estate.settle()
    assert estate.graph.new_pipeline_version_available
    assert versions(estate) == [1]


def test_it_stops_writers_first_and_starts_readers_first_and_edits_no_job(estate):
    estate.chain()
    estate.topology(state="Stopped")
    for name in "abc":
        assert (stopping(estate), estate.graph.state) == (name, "Stopping")
        estate.drain(name)
    assert (running(estate), estate.graph.state) == ("", "Stopped")
    assert estate.message("b") == "the Topology 't' keeps it stopped"

    estate.topology(state="Running")
    for name, started in (("c", "c"), ("b", "bc"), ("a", "abc")):
        assert (running(estate), estate.graph.state) == (started, "Starting")
        estate.deliver(name)
    assert (estate.graph.state, estate.graph.held) == ("Running", [])
    assert all(estate.resources["Job", name].metadata.generation == 1 for name in "abc")


def test_a_reader_waits_for_writers_behind_one_that_is_stopped_already(estate):
    estate.chain()
    estate.edit("b", state="Stopped")
    estate.settle()
    estate.drain("b")
    estate.topology(state="Stopped")
    assert stopping(estate) == "a"


def test_jobs_applied_with_a_stopped_topology_never_start(estate):
    estate.chain(selector={}, state="Stopped")
    estate.copy("late", "three", "four")
    estate.settle()
    assert (estate.launches, estate.graph.state) == ([], "Stopped")
    estate.delete("Topology", "t")
    estate.settle()
    assert len(estate.launches) == 4


def test_a_reader_that_fails_does_not_keep_its_writers_stopped(estate):
    estate.chain(state="Stopped")
    estate.topology(state="Running")
    estate.fail("c")
    assert running(estate) == "b"


def test_a_cycle_is_shown_and_stops_together(estate):
    estate.chain()
    estate.copy("b", "one", "two zero")
    estate.settle()
    estate.drain("b")
    assert [each.code for each in estate.graph.issues] == ["Cycle"]
    assert estate.ready("t", "Topology") == ("Ready", "Published")
    estate.topology(state="Stopped")
    assert stopping(estate) == "ab"
