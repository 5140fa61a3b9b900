"""When `plan` calls an edit safe, no reader fails or loses a column, a row or a mask.

`chains` generates Jobs, `chain_edits` edits them, and `chain_runs` runs both sides and judges. A run costs
more than a plan, so a chain's old side serves several edits, and only a sample of the edits that `plan`
refuses is run, to count its false alarms.
"""

import json
import os
import shutil
from collections import Counter
from copy import deepcopy
from itertools import count

import pytest
import structlog

from headrace.operations.plan import Request, plan_against_files
from tests.oracles import chain_edits, chains
from tests.oracles.chain_edits import Edit
from tests.oracles.chain_runs import EditFailsError, harm, old_side
from tests.oracles.chains import SOURCE, Dice, Job, manifests
from tests.oracles.deployment import seeds

_EDITS_OF_A_CHAIN = 10
_CHAINS_OF_A_TEST = 25
_SHARE_OF_REFUSED_RUN = 0.2


@pytest.fixture(autouse=True)
def _quiet_engines():
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


def plan(folder, before, after):
    """The verdict, and the report that it sums up."""
    for name, chain in (("base", before), ("change", after)):
        (folder / f"{name}.yaml").write_text("\n---\n".join(map(json.dumps, manifests(chain))))
    report = plan_against_files(Request([folder / "change.yaml"], None), str(folder / "base.yaml"), "default")
    severities = {each.severity for each in report.findings}
    if not report.is_valid:
        return "invalid", report
    return (
        "breaking" if "Breaking" in severities else "unknown" if "Unknown" in severities else "safe",
        report,
    )


def cases(seed, folder):
    """A chain that runs, its old side, and edits of it that are valid, each with its plan."""
    dice = Dice(seed)
    for attempt in count():
        chain = chains.generate(dice)
        if plan(folder, chain, chain)[0] != "invalid" and (nights := old_side(chain, folder / str(attempt))):
            break
    seen = [manifests(chain)]
    while len(seen) <= _EDITS_OF_A_CHAIN:
        edit = chain_edits.edit(dice, chain)
        if manifests(edit.chain) not in seen:
            verdict, report = plan(folder, chain, edit.chain)
            if verdict != "invalid":
                seen.append(manifests(edit.chain))
                yield chain, nights, edit, verdict, report


def story(chain, edit):
    lines = []
    for old, new in zip(chain, edit.chain, strict=True):
        before, after = (
            [json.dumps(each) for each in job.manifests()[0]["spec"]["stages"]] for job in (old, new)
        )
        lines += [f"{old.name}:", *(f"  - {each}" for each in before if each not in after)]
        lines += [f"  {' ' if each in before else '+'} {each}" for each in after]
    return "\n".join(lines)


def judge(seed, folder, tally):
    """Gives the stories of the edits that are called safe and do harm."""
    sample = Dice(seed)
    for number, (chain, nights, edit, verdict, report) in enumerate(cases(seed, folder)):
        tally[verdict] += 1
        if not sample.chance(_SHARE_OF_REFUSED_RUN) and verdict != "safe":
            continue
        stalled = {orphan.job for each in report.previews for orphan in each.orphans}
        try:
            found = harm(chain, nights, edit, stalled)
        except EditFailsError:
            tally[f"{verdict}, and the edited Job itself fails"] += 1
            continue
        tally[f"{verdict}, and {'did harm' if found else 'did no harm'}"] += 1
        if found and verdict == "safe":
            yield f"chain {seed}, edit {number}, {edit.name}: {found}\n{story(chain, edit)}"


def batches():
    # An edit costs more than a case of the other oracles, so the short form has half as many.
    chosen = seeds((1 if "CHAOS_CASES" in os.environ else 0.5) / _EDITS_OF_A_CHAIN)
    return [chosen[start : start + _CHAINS_OF_A_TEST] for start in range(0, len(chosen), _CHAINS_OF_A_TEST)]


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("batch", batches(), ids=lambda batch: f"{batch[0]}-{batch[-1]}")
def test_an_edit_that_is_called_safe_harms_no_reader(batch, tmp_path, record_property):
    tally, missed = Counter(), []
    for seed in batch:
        (folder := tmp_path / str(seed)).mkdir()
        missed += judge(seed, folder, tally)
        shutil.rmtree(folder)
    record_property("plan", dict(tally))
    assert not missed, "\n\n".join(missed)
    edits = len(batch) * _EDITS_OF_A_CHAIN
    # To refuse every edit, or to know nothing, would miss nothing either.
    assert tally["safe, and did no harm"] > edits / 3
    assert tally["unknown"] < edits / 10


# Controls: the judge sees each kind of harm, whatever `plan` says.


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    lake, target = {"connection": "lake", "read": "All"}, {"path": "data/clean", "format": "parquet"}
    writer = Job("clean", lake | {"path": "in/orders"}, {"mode": "Append", **target}, dict(SOURCE))
    writer.source["read"] = "New"
    reader = Job(
        "report", lake | {"path": "data/clean/*.parquet"}, {"mode": "Replace"}, {}, hides={"canary-mail"}
    )
    reader.source["columnTypes"] = [{"name": "note", "type": "VARCHAR"}]
    for job in (writer, reader):
        job.add("files.read")["config"] = job.source
    reader.add("mask", fields=[{"name": "email", "method": "Hash"}])
    reader.add(
        "compute", fields=[{"name": "twice", "expr": "qty * 2"}, {"name": "up", "expr": "upper(note)"}]
    )
    return [writer, reader], old_side([writer, reader], tmp_path_factory.mktemp("control"))


def _selecting(query):
    return lambda writer, _: writer.add("sql", query=f"{query} FROM {writer.lanes[0]}")


def _renaming_in_both(writer, reader):
    writer.add("select", rename=[{"from": "note", "to": "other"}])
    for each in reader.stages:
        each["config"] = json.loads(json.dumps(each["config"]).replace("note", "other"))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (_selecting("SELECT * EXCLUDE (qty)"), "from scratch, report fails"),
        (_selecting("SELECT * EXCLUDE (note)"), "from scratch, report loses the columns ['note', 'up']"),
        (_selecting("SELECT *, email AS contact"), "from scratch, report shows canary-mail"),
        (
            lambda writer, _: writer.target.update(partitionBy=["country"]),
            "from scratch, report reads 6 rows fewer",
        ),
        (_renaming_in_both, "on top of the old side, report"),
    ],
)
def test_the_judge_sees_harm(control, change, expected):
    chain, nights = control
    edited = deepcopy(chain)
    change(*edited)
    assert (harm(chain, nights, Edit("control", edited, 0, {"other": "note"})) or "").startswith(expected)
