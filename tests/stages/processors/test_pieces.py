"""A large state is stored in pieces, which are written once and last as long as a checkpoint names them."""

import random
import shutil
import threading
from dataclasses import replace

import pytest

from headrace.engines.checkpoint.handle import CheckpointHandle
from headrace.engines.checkpoint.pieces import Folder, Pieces
from headrace.engines.checkpoint.state_archive import StateArchive
from headrace.engines.standard.run import run_engine
from headrace.plugin.context import Writer
from headrace.stages.processors.execution import grouped, spool
from headrace.stages.storage.disk import Disk
from tests.stages.processors.harness import STOP, Trial, timed, with_store

DEDUPE = {"type": "dedupe", "config": {"keys": ["k"]}}


def windows(expr, **window):
    fields = [{"name": "x", "expr": expr}]
    return {"type": "aggregate", "config": {"groupBy": ["k"], "fields": fields, "window": window}}


STAGES = {
    "dedupe within": {"type": "dedupe", "config": {"keys": ["k"], "within": "150s"}},
    "sums": windows("sum(v)", type="Tumbling", size="5m"),
    "sessions": windows("median(v)", type="Session", gap="100s"),
}


class Killed(BaseException):
    """The engine does not catch it, and so stores nothing more."""


def dying(step, *, after):
    def call(*arguments):
        if after:
            step(*arguments)
        raise Killed

    return call


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 3000)
    monkeypatch.setattr(spool, "LEAST_STORED_BYTES", 1000)
    monkeypatch.setattr(grouped, "_MOST_FOLDED_TO_STORE", 10)


def script(*stops):
    chance = random.Random(1)
    rows = [(n, f"key {chance.randrange(300)}", chance.random()) for n in range(480)]
    steps = [timed(*rows[start : start + 40]) for start in range(0, len(rows), 40)]
    for at in reversed(stops):
        steps.insert(at, STOP)
    return {"a": steps}


def files(trial):
    return set(trial.folder.rglob("*.piece"))


def first_of_each_key():
    rows = [row for table in script()["a"] for row in table.to_pylist()]
    return sorted({row["k"]: row for row in reversed(rows)}.values(), key=lambda row: row["t"])


@pytest.mark.parametrize("kind", STAGES)
def test_kills_around_each_step_of_a_checkpoint_change_no_output(tmp_path, monkeypatch, kind):
    expected = Trial(tmp_path / "whole", STAGES[kind], script()).run().rows()
    trial = with_store(Trial(tmp_path / "killed", STAGES[kind], script(3, 5, 7, 9, 11)))
    steps = [
        (CheckpointHandle, "store"),
        (Pieces, "put"),
        (StateArchive, "put_head"),
        (Pieces, "collect"),
        (CheckpointHandle, "store"),
    ]
    assert trial.engine().outcome == "Drained"
    for number, (owner, name) in enumerate(steps):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, dying(getattr(owner, name), after=number > 0))
            with pytest.raises(Killed):
                trial.run()
        assert files(trial)
    assert trial.run().rows() == expected


def test_a_piece_is_written_once_and_goes_with_the_state(tmp_path):
    trial = with_store(Trial(tmp_path, DEDUPE, script(9, 10)))
    trial.engine()
    first = files(trial)
    trial.engine()
    assert first
    assert first <= files(trial)
    trial.change({"type": "filter", "config": {"where": "true"}})
    shutil.rmtree(tmp_path / "out")
    trial.rig.run(reset=True)
    assert not files(trial)


def test_the_state_store_alone_brings_the_pieces_back(tmp_path):
    trial = with_store(Trial(tmp_path, DEDUPE, script(8)))
    trial.engine()
    trial.rig.use_state("another")
    assert trial.engine().outcome == "Restored"
    assert trial.run().rows() == first_of_each_key()


def test_pieces_move_from_the_state_folder_to_a_new_state_store(tmp_path):
    trial = Trial(tmp_path, DEDUPE, script(6, 9))
    rig = trial.rig
    rig.mounts, launch = replace(rig.mounts, state=rig.state_dir), rig.grant()
    run_engine(launch.but(plan=launch.plan.but(roomy=True)), rig.store, rig.mounts, threading.Event())
    assert {file.parent for file in files(trial)} == {rig.state_dir / "pieces/default/job/0"}
    with_store(trial).engine()
    assert not any(file.is_relative_to(rig.state_dir) for file in files(trial))
    assert trial.run().rows() == first_of_each_key()


@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_a_lost_piece_stops_the_job_until_it_is_reset(tmp_path, harm):
    trial = with_store(Trial(tmp_path, DEDUPE, script(8)))
    trial.engine()
    file, before = min(files(trial)), trial.rows()
    file.unlink() if harm == "missing" else file.write_bytes(file.read_bytes()[:-9] + b"123456789")
    report = trial.engine()
    assert (report.reason, report.stage, trial.rows()) == ("StateMissing", "it", before)
    assert harm in report.message
    shutil.rmtree(trial.folder / "out")
    trial.rig.run(reset=True)
    assert trial.rows() == first_of_each_key()


def test_only_an_engine_that_has_its_epoch_removes_pieces_and_none_of_a_later_one(tmp_path):
    def engine(epoch, instance=0):
        return Pieces(
            Writer("id", instance, 2, epoch), [Folder(Disk(tmp_path, confined=True), "p")], has_room=True
        )

    def left():
        return {str(file.relative_to(tmp_path / "p")) for file in tmp_path.rglob("*.piece")}

    old = engine(2)
    named, dropped, later, of_peer = (each.put(b"x") for each in (old, old, engine(3), engine(1, 1)))
    old.collect({named}, lambda: False)
    assert left() == {named, dropped, later, of_peer}
    old.collect({named}, lambda: True)
    assert left() == {named, later, of_peer}
    assert (old.has(named), old.has(dropped)) == (True, False)
    old.collect_retired(1)
    assert left() == {named, later}
