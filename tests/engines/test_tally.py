"""The counts for each stage, which the Checkpoint keeps."""

from datetime import UTC, datetime, timedelta

import pytest

from headrace.api.checkpoint import StageCounts
from headrace.api.job import Records
from headrace.engines.standard.stats import Meter, Tally
from tests.support.engine import Rig, transform

TYPED = "{name: typed, type: convert, config: {fields: [{name: v, type: INTEGER}]}}"
RECORDS = [{"v": each} for each in ("1", "2", "x", "4", "5", "6")]


def state_of(rig):
    return rig.checkpoints.by_instance[0].spec.state


def counts(rig):
    return {name: tuple(each.records.dump().values()) for name, each in state_of(rig).stages.items()}


# The second condition throws for one record, so that batch is evaluated stepwise.
@pytest.mark.parametrize(
    ("where", "even"),
    [("v % 2 = 0", (4, 3, 0)), ("CASE WHEN v = 5 THEN error('no') ELSE v % 2 = 0 END", (4, 3, 1))],
)
def test_each_stage_of_a_fused_chain_has_its_own_counts(tmp_path, where, even):
    filters = [
        {"name": "big", "type": "filter", "config": {"where": "v > 1"}},
        {"name": "even", "type": "filter", "config": {"where": where}},
    ]
    done = transform(tmp_path, RECORDS, TYPED, *filters, batch={"size": 4})
    errors = 1 + even[2]
    assert counts(done.rig) == {
        "in": (6, 6, 0),
        "typed": (6, 5, 1),
        "big": (5, 4, 0),
        "even": even,
        "out": (3, 3, 0),
        "errors": (errors, errors, 0),
    }
    last, record = state_of(done.rig).last_error, done.errors[-1]
    assert (last.stage, last.code, last.message) == (record["stage"], record["code"], record["message"])


def test_an_aggregate_counts_what_it_releases(tmp_path):
    total = "{name: total, type: aggregate, config: {fields: [{name: rows, expr: count(*)}]}}"
    assert counts(transform(tmp_path, RECORDS, total).rig)["total"] == (6, 1, 0)


def test_a_new_run_counts_anew_and_unparsed_lines_count_at_the_origin(tmp_path):
    read = {"type": "files.read", "onError": "Discard", "config": {"path": str(tmp_path / "*.jsonl")}}
    rig = Rig(
        tmp_path, {"stages": [{"name": "in", **read}, {"name": "out", "type": "discard", "inputs": ["in"]}]}
    )
    (tmp_path / "a.jsonl").write_text('{"a": 1}\nnonsense\n{"a": 2}\n')
    rig.run()
    assert counts(rig) == {"in": (3, 2, 1), "out": (2, 2, 0)}
    (tmp_path / "b.jsonl").write_text('{"a": 3}\n')
    rig.run()
    assert counts(rig) == {"in": (1, 1, 0), "out": (1, 1, 0)}
    assert state_of(rig).last_error.stage == "in"


def test_a_rate_evens_out_lumps_and_ends_at_zero():
    began, tally = datetime(2026, 12, 1, tzinfo=UTC), Tally()
    meter, start = Meter(["in"], began), {"in": StageCounts(records=Records.of(written=7))}
    rates = []
    for tick, lump in enumerate([0, 600, 0, 300, 0, 0, 0], start=1):
        tally.left["in"] += lump
        latest = meter.read(tally, start, began + timedelta(seconds=10 * tick))["in"]
        rates.append(latest.rate)
    assert (rates, latest.records.out) == ([0, 30, 20, 30, 10, 10, 0], 907)
