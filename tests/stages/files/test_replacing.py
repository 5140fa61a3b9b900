"""A replacing mode removes what is its own and nothing of another's, and only once the new data is there."""

import json
import re
from decimal import Decimal

import pyarrow as pa
import pytest
import yaml

from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import load_manifests
from headrace.api.errors import StageError
from headrace.plugin.context import Writer
from headrace.stages.connectors.files.write.destination import FilesDestination
from tests.stages.files.harness import lines
from tests.support.engine import Rig
from tests.support.manifests import resource

OTHER = {"owner": "default/other.v2", "job": "other.v2", "writer": Writer("other")}
BY_REGION = {"partitionBy": ["region"], "mode": "ReplacePartitions"}


def numbers(lake):
    return sorted(lake.read("out").column("n"))


def as_written_by_0_1_0(lake):
    for path in lake.files():
        path.rename(path.with_name(re.sub(r"-default_.*\.", ".", path.name)))


@pytest.mark.parametrize("theirs", [{"path": "out/region=eu"}, {"partitionBy": ["region"]}])
@pytest.mark.parametrize("own", [{"mode": "Replace"}, BY_REGION])
def test_the_files_of_another_job_stop_the_run_until_it_takes_them_over(lake, theirs, own):
    lake.write({"n": [1], "region": ["eu"]}, context=OTHER, **theirs)
    with pytest.raises(StageError, match=r"the Job 'other\.v2' wrote.*takeOverFrom: \[other\.v2\]"):
        lake.write({"n": [2], "region": ["eu"]}, **own)
    assert (numbers(lake), len(lake.files())) == ([1], 1)
    lake.write({"n": [2], "region": ["eu"]}, takeOverFrom=["other.v2"], **own)
    assert numbers(lake) == [2]


def test_another_job_may_have_other_partitions_formats_and_folders(lake):
    lake.write({"n": [1], "region": ["us"]}, context=OTHER, **BY_REGION)
    lake.write({"n": [2]}, context=OTHER, path="out/region=eu", format="csv")
    lake.write({"n": [3]}, context=OTHER, path="out/region=eu/archive")
    for number in (4, 5):
        lake.write({"n": [number], "region": ["eu"]}, **BY_REGION)
    assert numbers(lake) == [1, 2, 3, 5]


def test_a_job_owns_its_files_under_any_checkpoint_and_stage_name(lake):
    lake.write({"n": [1]}, context={"writer": Writer("backfill"), "stage": "before"}, format="csv")
    lake.write({"n": [2]}, mode="Replace")
    assert numbers(lake) == [2]


@pytest.mark.parametrize(
    "context",
    [{}, {"writer": Writer("new"), "ephemeral": True}, {"writer": Writer("new"), "job": "job-backfill"}],
)
def test_own_files_of_the_first_release_are_replaced(lake, context):
    lake.write({"n": [1], "region": ["eu"]}, **BY_REGION)
    as_written_by_0_1_0(lake)
    lake.write({"n": [2], "region": ["eu"]}, context=context, **BY_REGION)
    assert numbers(lake) == [2]


@pytest.mark.parametrize(("path", "context"), [("out", {}), ("out/region=eu", {"ephemeral": True})])
def test_other_files_of_the_first_release_stop_the_run(lake, path, context):
    lake.write({"n": [1]}, context=OTHER, path=path)
    as_written_by_0_1_0(lake)
    with pytest.raises(StageError, match=r"takeOverFrom: \[job\]"):
        lake.write({"n": [2]}, mode="Replace", context=context)
    lake.write({"n": [2]}, mode="Replace", context=context, takeOverFrom=["job"])
    assert numbers(lake) == [2]


def collisions(folder, *jobs):
    """Each Job is a list of the options of its files.write stages."""
    documents = [
        ("Connection", name, {"type": "volume", "config": {"claimName": "c"}}) for name in ("c0", "c1")
    ]
    for number, outputs in enumerate(jobs):
        stages = [{"name": "in", "type": "generate", "config": {"count": 1, "read": "All"}}]
        for index, options in enumerate(outputs):
            config = {"connection": f"c{number}", "path": "out", "mode": "Append", **options}
            stages.append({"name": f"s{index}", "type": "files.write", "inputs": ["in"], "config": config})
        name = f"j{number}"
        documents += [("Pipeline", name, {"stages": stages}), ("Job", name, {"pipeline": {"name": name}})]
    manifests = [resource(kind, name, **spec) for kind, name, spec in documents]
    (folder / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    return [each.code for each in check_manifests(load_manifests([folder])) if each.severity == "Error"]


REPLACE, BY_ID = {"mode": "Replace"}, {"partitionBy": ["id"], "mode": "ReplacePartitions"}


@pytest.mark.parametrize(
    ("one", "other", "as_stages", "as_jobs"),
    [
        (REPLACE, {}, 1, 1),
        (REPLACE, {"path": "./out/region=eu/"}, 1, 1),
        (REPLACE, {"format": "csv"}, 1, 0),
        (REPLACE, REPLACE, 0, 2),
        (REPLACE, {"path": "out/archive"}, 0, 0),
        (REPLACE, {"path": "outer"}, 0, 0),
        (REPLACE | {"takeOverFrom": ["j1"]}, {}, 1, 0),
        (REPLACE | {"path": "out/id=1"}, {"partitionBy": ["id"]}, 1, 0),
        (REPLACE | {"perTable": True}, {"path": "out/rejects"}, 0, 0),
        (BY_ID, {"partitionBy": ["id"]}, 1, 0),
        (BY_ID, BY_ID, 0, 0),
        (BY_ID, {}, 0, 0),
    ],
)
def test_validate_finds_what_it_can(tmp_path, one, other, as_stages, as_jobs):
    assert collisions(tmp_path, [one, other]) == ["TablesCollide"] * as_stages
    assert collisions(tmp_path, [one], [other]) == ["TablesCollide"] * as_jobs


def copying(folder, mode):
    read = "All" if mode == "Replace" else "New"
    rig = Rig(
        folder,
        f"""stages:
        - {{name: in, type: files.read, config: {{path: in.jsonl, read: {read}}}}}
        - {{name: out, type: files.write, inputs: [in], config: {{path: out, mode: {mode}}}}}""",
    )
    (folder / "in.jsonl").write_text(lines(1))
    rig.run()
    (folder / "in.jsonl").write_text(lines(1, 2))
    rig.arrange(new_run=True)
    return rig


def sweeping(monkeypatch, folder, step):
    original = getattr(FilesDestination, step)

    def swept(*arguments):
        for path in folder.glob("out/.*"):
            path.unlink()
        return original(*arguments)

    monkeypatch.setattr(FilesDestination, step, swept)


@pytest.mark.parametrize("mode", ["Append", "Replace"])
def test_staged_files_that_are_swept_away_are_written_again(tmp_path, monkeypatch, mode):
    rig = copying(tmp_path, mode)
    with monkeypatch.context() as patch:
        sweeping(patch, tmp_path, "prepare")
        assert (rig.engine().reason, rig.lines("out")) == ("StagedOutputLost", [{"n": 1}])
    assert (rig.engine().outcome, rig.lines("out")) == ("Succeeded", [{"n": 1}, {"n": 2}])
    assert not list(tmp_path.glob("out/.*"))


@pytest.mark.parametrize(("mode", "after"), [("Append", [1, 1, 2]), ("Replace", [1, 2])])
def test_a_sweep_after_the_checkpoint_fails_until_a_reset(tmp_path, monkeypatch, mode, after):
    rig = copying(tmp_path, mode)
    with monkeypatch.context() as patch:
        sweeping(patch, tmp_path, "commit")
        assert rig.engine().reason == "StagedOutputLost"
    assert ("resetToken" in rig.engine().message, rig.lines("out")) == (True, [{"n": 1}])
    assert [row["n"] for row in rig.run(reset=True).lines("out")] == after


def test_a_run_that_died_after_publishing_ends_without_a_repeat_or_a_hidden_file(tmp_path, monkeypatch):
    rig, commit = copying(tmp_path, "Append"), FilesDestination.commit
    with monkeypatch.context() as patch:
        patch.setattr(FilesDestination, "commit", lambda *arguments: commit(*arguments) or 1 / 0)
        assert rig.engine().reason == "Crashed"
    assert rig.lines("out") == [{"n": 1}, {"n": 2}]
    for path in tmp_path.glob("out/part-*"):
        path.unlink()
    assert (rig.engine().outcome, list((tmp_path / "out").iterdir())) == ("Succeeded", [])


@pytest.mark.parametrize("partitions", [1, 120])
def test_a_commit_is_repeated_after_a_consumer_took_its_files(lake, partitions):
    crashed = lake.destination(partitionBy=["k"])
    crashed.write(pa.table({"k": range(partitions), "n": range(partitions)}))
    staged = json.loads(json.dumps(crashed.prepare()))
    crashed.commit(staged)
    for path in lake.root.glob("out/*/part-*"):
        path.unlink()
    successor = lake.destination(context={"writer": Writer("job", epoch=2)})
    successor.commit(staged)
    successor.discard_abandoned()
    successor.forget_commits()
    assert lake.files() == []


def test_a_lost_listing_is_not_taken_for_a_finished_commit(lake):
    writer = lake.destination(partitionBy=["k"])
    writer.write(pa.table({"k": range(120), "n": range(120)}))
    staged = writer.prepare()
    (lake.root / "out" / staged["listing"]).unlink()
    with pytest.raises(StageError, match="something removed"):
        writer.commit(staged)


@pytest.mark.parametrize("mode", ["Append", "ReplacePartitions"])
def test_a_number_has_one_folder_whatever_its_type(lake, mode):
    columns = [[0, 19, 10**15], [-0.0, 19.0, 1e15], [Decimal("0.00"), Decimal("19.00"), Decimal(10**15)]]
    for column in columns:
        lake.write({"vat": column, "n": [1, 2, 3]}, partitionBy=["vat"], mode=mode)
    assert sorted(path.name for path in (lake.root / "out").iterdir()) == ["vat=0", f"vat={10**15}", "vat=19"]
    assert len(lake.files()) == (9 if mode == "Append" else 3)


def test_a_folder_with_a_longer_spelling_is_used_and_replaced_but_text_is_exact(lake):
    by_vat = {"partitionBy": ["vat"], "mode": "ReplacePartitions"}
    lake.write({"vat": ["19.0", "5.50"], "n": [1, 2]}, **by_vat)
    lake.write({"vat": ["5.5"], "n": [3]}, **by_vat)
    lake.write({"vat": [19.0], "n": [4]}, partitionBy=["vat"])
    assert [path.parent.name for path in lake.files()] == ["vat=19.0", "vat=19.0", "vat=5.5", "vat=5.50"]
    lake.write({"vat": [19], "n": [5]}, **by_vat)
    assert numbers(lake) == [2, 3, 5]
