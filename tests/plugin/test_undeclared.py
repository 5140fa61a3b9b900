"""A type that does more than it declares stops the run, and loses no record."""

import re

import pyarrow as pa
import pytest

from headrace.plugin import (
    BatchProcessor,
    Branch,
    Emission,
    Failure,
    Keep,
    Origin,
    OriginConfig,
    Output,
    Position,
    ProcessorConfig,
    StepsConfig,
    WindowedConfig,
    relational,
)
from headrace.stages import registry
from tests.support.engine import CAPTURED, Rig, captured, transform, with_test_stages

RECORDS = [{"n": 1}, {"n": 2}]
RESTORED = []


class Sends(ProcessorConfig):
    lane: str

    def open(self, context):
        return _Sender(self.lane)


class _Sender(BatchProcessor):
    def __init__(self, lane):
        self._lane = lane

    def process(self, batch):
        return Output({self._lane: batch})


class Splits(StepsConfig):
    listed: tuple[str, ...] = ("",)

    def lanes(self):
        return self.listed

    def steps(self, fields, context):
        return [Branch((("big", Keep("n > 1", Failure("Failed", "it failed"))),), "small")]


class Holds(ProcessorConfig):
    whole: bool = False

    def needs_whole_run(self):
        return self.whole

    def open(self, context):
        return _Holder()


class _Holder(BatchProcessor):
    def __init__(self):
        self._held = []

    def process(self, batch):
        self._held.append(Output({"": batch}))
        return Output()

    def finish(self):
        yield from self._held


class Remembers(ProcessorConfig):
    unit: str = "m"

    def open(self, context):
        return _Rememberer("")


class _Rememberer(_Sender):
    def snapshot(self):
        return b"state"

    def restore(self, snapshot):
        RESTORED.append(snapshot)


class Counts(WindowedConfig):
    def relational_plan(self):
        window = relational.Window("Tumbling", size="1h")
        return [relational.Aggregate([], [relational.Compute("count", "count(*)")], window)]


class Numbers(OriginConfig):
    first: int = 0

    def open(self, context):
        return _Reader(self.first)


class _Reader(Origin):
    def __init__(self, first):
        self._first = first

    def read(self, start):
        if not start.splits:
            yield Emission(pa.table({"n": [self._first]}), position=Position({"all": 1}))


@pytest.fixture(autouse=True)
def _types(monkeypatch):
    with_test_stages(monkeypatch)
    CAPTURED.clear()
    RESTORED.clear()
    for each in (Sends, Splits, Holds, Remembers, Counts, Numbers):
        monkeypatch.setitem(registry.STAGE_TYPES, each.__name__.lower(), f"{__name__}:{each.__name__}")


def numbers(stage="{type: filter, config: {where: 'true'}}", **options):
    return f"""
    stages:
      - {{name: in, type: numbers, config: {options}}}
      - {{name: it, inputs: [in], {stage[1:]}
      - {{name: out, type: test.capture, inputs: [it]}}
    """


@pytest.mark.parametrize(
    "stage",
    [
        "{type: sends, config: {lane: main}}",
        "{type: sends, config: {lane: errors}}",
        "{type: splits}",
        "{type: holds}",
    ],
)
def test_undeclared_work_fails_the_run(tmp_path, stage):
    result = transform(tmp_path, RECORDS, stage)
    assert (result.report.reason, result.report.stage) == ("InvalidStageType", "s0")
    assert result.out == result.errors == []


@pytest.mark.parametrize(
    ("stage", "lanes"),
    [
        ("{type: sends, config: {lane: ''}}", ["s0"]),
        ("{type: splits, config: {listed: [big, small]}}", ["s0.big", "s0.small"]),
        ("{type: holds, config: {whole: true}}", ["s0"]),
    ],
)
def test_declared_work_runs(tmp_path, stage, lanes):
    assert transform(tmp_path, RECORDS, stage, reads={"out": lanes}).out == RECORDS


def test_state_without_keys_takes_one_instance(tmp_path):
    rig = Rig(tmp_path, numbers("{type: remembers}"))
    rig.arrange(instances=2, new_run=True)
    assert rig.engine().reason == "InvalidStageType"


def test_state_without_a_layout_belongs_to_the_options(tmp_path):
    rig = Rig(tmp_path, numbers("{type: remembers}")).run().run()
    assert RESTORED == [b"state"]
    rig.pipeline = numbers("{type: remembers, config: {unit: km}}")
    rig.arrange(new_run=True)
    refused = rig.engine()
    assert refused.reason == "OrphanedOffsets"
    rig.job["discardOffsets"] = re.findall(r"it:\w+", refused.message)
    rig.run()
    assert RESTORED == [b"state"]


def test_a_type_that_takes_no_snapshot_may_be_edited(tmp_path):
    rig = Rig(tmp_path, numbers("{type: sends, config: {lane: events}}")).run()
    rig.pipeline = numbers("{type: sends, config: {lane: ''}}")
    rig.arrange(new_run=True)
    assert rig.engine().outcome == "Succeeded"


def test_state_that_was_stored_without_a_layout_goes_on(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(Remembers, "state_layout", lambda _: None)
        rig = Rig(tmp_path, numbers("{type: remembers}")).run()
    rig.run()
    assert RESTORED == [b"state"]


def test_a_windowed_type_can_close_at_the_end(tmp_path):
    pipeline = numbers("{type: counts, config: {closeAtEnd: true}}", eventTime={})
    Rig(tmp_path, pipeline, {"schedule": {"cron": "0 * * * *"}}).run()
    assert [each["count"] for each in captured("out")] == [1]


def test_offsets_without_a_source_belong_to_the_options(tmp_path):
    rig = Rig(tmp_path, numbers(first=1)).run()
    rig.pipeline = numbers(first=1, rateLimit=1000)
    rig.run()
    rig.pipeline = numbers(first=2)
    rig.arrange(new_run=True)
    assert (rig.engine().reason, captured("out")) == ("OrphanedOffsets", [{"n": 1}])


def test_offsets_that_were_stored_with_an_empty_source_go_on(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(Numbers, "source", lambda *_: "")
        rig = Rig(tmp_path, numbers(first=1)).run()
    rig.run()
    assert captured("out") == [{"n": 1}]
