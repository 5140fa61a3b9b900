"""The commands, on a state folder and on a real API server. No engine runs here."""

import json

import pytest
import yaml

from headrace.api.request import request_texts
from tests.support.command import headrace
from tests.support.folder import Folder
from tests.support.manifests import manifest

JOB = {"pipeline": {"name": "copy"}}


def spec_of(folder, kind):
    return next(each["spec"] for each in folder.json("status")["items"] if each["kind"] == kind)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("published"))
    for mark in ("a", "b\x1b[31m"):
        folder.write(mark, state="Stopped")
        folder.once()
    return folder


def test_history_diff_and_rollback(published):
    assert [each["version"] for each in published.json("history", "copy")] == [1, 2]
    assert published.command("diff", "copy").stdout.splitlines() == [
        "From version 1 to version 2:",
        r"~ stage marked config.fields[mark].expr: 'a' -> 'b\x1b[31m'",
    ]
    assert published.json("diff", "copy", 2, 1)["diff"][0]["after"] == "'a'"
    published.command("rollback", "job/copy")
    assert spec_of(published, "Job")["pipeline"] == {"name": "copy", "version": 1}
    published.command("rollback", "copy")
    assert published.json("diff", "copy")["to"] == "the spec"
    published.once()
    first, _, third = published.json("history", "copy")
    assert (third["digest"], third["message"]) == (first["digest"], "Back to version 1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stop cpy", "there is no Job 'cpy' in the namespace 'default'"),
        ("hold ../x", "there is no Job '../x'"),
        ("history nothing", "there is no Pipeline 'nothing'"),
        ("diff copy 7", "has no version 7; it has: 1, 2"),
        ("rollback copy --to latest", "has no version latest"),
        ("logs copy", "has no engine with a log: its state is Stopped"),
        ("offsets show nothing", "there is no Job 'nothing'"),
        ("backfill copy --from 2025-01-01 --to 2025-01-02", "uses neither ${run.date} nor"),
    ],
)
def test_a_mistake_is_named(published, arguments, message):
    assert message in published.command(*arguments.split(), code=1).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", ":1: not JSON"),
        (b"\xff\xff\xff", "not UTF-8 or UTF-16"),
        (b"{}", "formatVersion: Field required"),
        (b'{"formatVersion": 2, "origins": {}}', "formatVersion: Input should be 1"),
        (b'{"formatVersion": 1, "origins": {"a": {"source": "s", "split": {}}}}', "origins.a.splits"),
    ],
)
def test_what_is_no_export_is_not_imported(published, content, message):
    assert message in published.command("offsets", "import", "copy", "-", stdin=content, code=1).stderr


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"reads": {"follow": True}}, "is continuous"), ({"writes": {"mode": "Replace"}}, "would wipe out")],
)
def test_a_backfill_that_would_do_harm_is_refused(folder, edit, message):
    folder.write("${run.date}", state="Stopped", **edit)
    folder.once()
    assert (
        message in folder.command("backfill", "copy", "--from=2025-01-01", "--to=2025-01-02", code=1).stderr
    )


def test_a_repeated_backfill_joins_the_one_under_way_until_that_is_cancelled(folder, monkeypatch):
    def requests():
        (job,) = (each for each in folder.json("status")["items"] if each["kind"] == "Job")
        return request_texts(job["metadata"]["annotations"])

    monkeypatch.setattr("headrace.operations.backfill._OPERATOR_PATIENCE_SECONDS", 0)
    folder.write(reads={"path": "in/${run.date}.jsonl"}, state="Stopped")
    folder.once()
    words, seen = ("backfill", "copy", "--from=2025-01-01", "--to=2025-01-02", "--again"), []
    for more in ([], [], ["--parallel=2"]):
        assert "nothing has taken up the request" in folder.command(*words, *more, code=1).stderr
        seen.append(requests())
    (first,), (wider,) = (map(json.loads, each.values()) for each in seen[1:])
    assert (seen[0], wider) == (seen[1], first | {"parallel": 2})
    folder.command("backfill", "copy", "--cancel")
    assert requests() == {}


@pytest.fixture
def on_cluster(kube):
    where = ("--kubeconfig", kube.cluster.kubeconfig, "-n", kube.name)
    return lambda *arguments, **options: headrace(*arguments, *where, **options)


def test_commands_edit_a_job_in_a_cluster(kube, on_cluster):
    kube.apply(manifest("Job", "copy", JOB))
    for command in ("rerun", "reset", "stop"):
        on_cluster(command, "copy")
    job = kube.get("hjob", "copy")
    requests = map(json.loads, request_texts(job["metadata"]["annotations"]).values())
    assert sorted(each["action"] for each in requests) == ["Rerun", "Reset"]
    assert job["spec"] == JOB | {"state": "Stopped", "instances": 1}
    offsets = {"formatVersion": 1, "origins": {"a": {"source": "s", "splits": {"0": {"line": 7}}}}}
    refused = on_cluster("offsets", "import", "copy", "-", stdin=json.dumps(offsets), code=1)
    assert "a request for a reset" in refused.output
    kube.kubectl("annotate", "hjob", "copy", *(f"{name}-" for name in job["metadata"]["annotations"]))
    for _ in ("created", "replaced"):
        on_cluster("offsets", "import", "copy", "-", stdin=json.dumps(offsets))
    assert json.loads(on_cluster("offsets", "export", "copy").stdout) == offsets


@pytest.mark.parametrize(
    ("metadata", "owner"),
    [
        ({"labels": {"headrace.dev/git-source": "shop"}}, "the GitSource 'shop'"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "shop"}}, "the Flux Kustomization 'shop'"),
        (
            {"annotations": {"argocd.argoproj.io/tracking-id": "shop:headrace.dev/Job:x/copy"}},
            "application 'shop'",
        ),
    ],
)
def test_a_job_from_git_is_not_edited_but_can_be_held(kube, on_cluster, metadata, owner):
    kube.apply(manifest("Job", "copy", JOB, **metadata))
    printed = on_cluster("stop", "copy", code=1).stdout
    assert owner in printed
    assert yaml.safe_load(printed) == {"spec": {"state": "Stopped"}}
    on_cluster("hold", "copy", "--reason", "wrong prices")
    held = kube.get("hjob", "copy")["metadata"]
    assert (held["generation"], held["annotations"]["headrace.dev/hold"]) == (1, "wrong prices")
    on_cluster("release", "copy")
    assert "headrace.dev/hold" not in kube.get("hjob", "copy")["metadata"].get("annotations", {})


@pytest.mark.parametrize("side", ["--server-side=false", "--server-side"])
def test_the_next_apply_does_not_undo_a_reset(kube, on_cluster, side):
    text = json.dumps(manifest("Job", "copy", JOB | {"resetToken": "a"}, annotations={"team": "data"}))
    kube.kubectl("apply", side, "-f", "-", stdin=text)
    on_cluster("reset", "copy")
    kube.kubectl("apply", side, "-f", "-", stdin=text)
    job = kube.get("hjob", "copy")
    assert (job["spec"]["resetToken"], len(request_texts(job["metadata"]["annotations"]))) == ("a", 1)
