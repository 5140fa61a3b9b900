"""What an engine counts for its run's history, and the metadata `_hr_run`."""

import json
import random

import pytest

from headrace.api.errors import StageError
from headrace.api.history import OTHER_TABLES, BookmarkRange, DatasetCount, FileList, Load
from headrace.engines.checkpoint.checkpointer import Checkpointer
from headrace.engines.standard import session
from headrace.engines.standard.flow import Flow
from headrace.sql.metadata import RUN
from headrace.stages.connectors.files.read.origin import FilesOrigin
from tests.support.engine import Rig
from tests.support.history import counts, load_of


def copying(folder, *between, reads=None, writes=None, job=None, **spec):
    stages = [{"name": "in", "type": "files.read", "config": {"path": "in/**/*.jsonl", **(reads or {})}}]
    last = {"name": "out", "type": "files.write", "config": {"path": "out", **(writes or {})}}
    for index, stage in enumerate([*between, last]):
        stages.append({"name": f"s{index}", "inputs": [stages[-1]["name"]], **stage})
    stages.append({"name": "bad", "type": "files.write", "inputs": ["*.errors"], "config": {"path": "bad"}})
    return Rig(folder, {"stages": stages, **spec}, job or {})


def land(folder, name, *records):
    path = folder / "in" / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in records)


def files(rig, stage):
    return next(each for each in load_of(rig).files if each.stage == stage)


def test_a_run_counts_only_its_own_records_and_files(tmp_path):
    land(tmp_path, "old", {"id": 1})
    land(tmp_path, "grown", {"id": 2})
    rig = copying(tmp_path).run()
    before = set((tmp_path / "out").glob("[!.]*"))
    land(tmp_path, "grown", {"id": 3})
    land(tmp_path, "new", {"id": 4}, "{broken", {"id": 5})

    rig.run()

    assert counts(rig) == {
        ("in", "Read", None): 4,
        ("in", "Refused", None): 1,
        ("out", "Written", None): 3,
        ("bad", "Diverted", None): 1,
    }
    assert sorted(files(rig, "in").paths) == ["in/grown.jsonl", "in/new.jsonl"]
    assert {tmp_path / each for each in files(rig, "out").paths} == set(
        (tmp_path / "out").glob("[!.]*")
    ) - before


def test_counts_and_files_stay_exact_through_kills_and_rescaling(tmp_path, monkeypatch):
    for number in range(130):
        land(
            tmp_path,
            f"{number:03}",
            *({"id": number * 10 + row} for row in range(5 if number % 9 == 8 else 1)),
        )
    rig, chance, store = copying(tmp_path, batch={"size": 2}), random.Random(0), Checkpointer.store
    due = iter(range(10**6))

    def dying(checkpointer, *arguments):
        """Just before the swap, or between it and the commit."""
        fate = chance.random()
        if fate > 0.2:
            store(checkpointer, *arguments)
        if fate < 0.5:
            raise StageError("killed", reason="Killed")

    monkeypatch.setattr(session.Session, "_is_due", lambda *_: next(due) % 5 == 4)
    monkeypatch.setattr(Checkpointer, "store", dying)
    rig.arrange(new_run=True)
    kills = 0
    while rig.checkpoints.unfinished:
        if rig.engine(chance.choice(rig.checkpoints.unfinished)).outcome == "Failed":
            kills += 1
            if kills < 12:
                rig.arrange(instances=chance.randint(1, 3))

    rows = len(rig.lines("out"))
    assert kills > 5 and rows == 130 + 14 * 4
    assert counts(rig) == {("in", "Read", None): rows, ("out", "Written", None): rows}
    read, written = files(rig, "in"), files(rig, "out")
    assert (len(set(read.paths)), read.left_out) == (100, 30)
    assert sorted(tmp_path / each for each in written.paths) == sorted((tmp_path / "out").glob("[!.]*"))


def test_no_hidden_value_is_in_a_path(tmp_path):
    land(tmp_path, "acme-ltd/email=ann@example.com/day=1/a", {"id": 1})
    land(tmp_path, "acme-ltd/email=bob@example.com/day=1/a", {"id": 2})
    rig = copying(
        tmp_path,
        {"type": "filter", "config": {"where": "email <> ${tenant}"}},
        {"type": "mask", "config": {"fields": [{"name": "email", "method": "Hidden"}]}},
        reads={"path": "in/${tenant}/**/*.jsonl"},
        parameters=[{"name": "tenant", "default": "acme-ltd"}],
    ).run()

    assert files(rig, "in").paths == ["in/***/email=***/day=1/a.jsonl"] * 2


def test_a_fault_in_an_origins_bookmarks_fails_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(FilesOrigin, "cursors", lambda *_: {}["gone"])
    land(tmp_path, "a", {"id": 1})
    assert copying(tmp_path).run().lines("out") == [{"id": 1}]


def test_a_load_with_too_many_names_loses_names_and_keeps_its_totals():
    chance = random.Random(0)
    names = [chance.randbytes(20).hex() for _ in range(3000)]
    load = Load(
        datasets=[DatasetCount(stage="in", action="Read", table=name, records=3) for name in names],
        files=[
            FileList(stage=f"s{n}", action="Read", paths=names[n : n + 100], left_out=1) for n in range(9)
        ],
        bookmarks=[BookmarkRange(stage="in", name=name, to="1") for name in names],
    ).fitted()

    assert len(load.packed()) <= 24 * 2**10
    assert sum(each.records for each in load.datasets) == 9000 and load.datasets[-1].table == OTHER_TABLES
    assert {len(each.paths) + each.left_out for each in load.files} == {101}
    assert len(load.bookmarks) + load.bookmarks_left_out == 3000 and len(load.bookmarks) > 300


@pytest.mark.parametrize("text", [None, "", "%%", "AAAA", "eJwDAAAAAAE=", "é"])
def test_a_damaged_load_is_none(text):
    assert Load.unpacked(text) is None


def test_hr_run_is_there_for_expressions_and_destinations_also_after_an_aggregate(tmp_path):
    land(tmp_path, "a", {"id": 1}, {"id": 2})
    rig = copying(
        tmp_path,
        {"type": "compute", "config": {"fields": [{"name": "read_in", "expr": "_hr_run"}]}},
        {"type": "sql", "config": {"query": "SELECT read_in, count(*) AS n FROM s0 GROUP BY ALL"}},
        reads={"read": "All"},
        writes={"includeMetadata": ["_hr_run"], "mode": "Replace"},
    )
    for _ in range(2):
        run = rig.run().checkpoints.terms.run.id
        assert rig.lines("out") == [{"read_in": run, "n": 2, "_hr_run": run}]


def test_a_pipeline_that_does_not_name_hr_run_never_gets_it(tmp_path, monkeypatch):
    seen, put = set(), Flow._put
    monkeypatch.setattr(
        Flow,
        "_put",
        lambda flow, stage, output, **rest: (
            seen.update(*(each.column_names for each in output.lanes.values())),
            put(flow, stage, output, **rest),
        ),
    )
    land(tmp_path, "a", {"id": 1})
    rig = copying(tmp_path, {"type": "dedupe", "config": {"keys": ["id"]}}).run()
    assert rig.lines("out") == [{"id": 1}] and "id" in seen and RUN not in seen
