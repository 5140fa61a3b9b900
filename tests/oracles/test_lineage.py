"""What lineage says of an output column is what the engine writes into it.

Each source column holds a canary, which passes through generated stages. Lineage may call a column masked
only if no canary shows in it, and must list each source whose canary does. For more cases, set LINEAGE_CASES.
"""

import json
import os
import random
import re

import pytest

from headrace.analysis.lineage import Deployment, trace
from headrace.api.job import Job
from headrace.api.pipeline import PipelineSpec
from tests.analysis.impact.builders import chain, columns, compute, convert, mask, rename, stage
from tests.support.engine import CAPTURED, Rig, captured, with_test_stages

# A partial mask leaves the first two letters, which occur in no hash.
CANARIES = {"a": "qz-alpha-secret", "b": "qy-bravo-secret", "c": "qx-carol-secret", "user": "qw-user-secret"}
DECLARED = columns(a="VARCHAR", b="VARCHAR", c="VARCHAR", user="STRUCT(mail VARCHAR)")
HIDDEN = ("masked", "hashed")
CASES = int(os.environ.get("LINEAGE_CASES", "20"))


def query(text):
    return stage("sql", query=text)


def next_stage(draw, fields, new, previous):
    """A stage, and the text fields that it leaves."""
    one, other = draw.choice(fields), draw.choice(fields)
    rest, target = [each for each in fields if each != one], draw.choice([new, new, one])
    formula = draw.choice(["upper({0})", "{0} || {1}", "sha256({0})", "sha256({0}) || {1}", "left({0}, 4)"])
    formula = formula.format(one, other)
    custom = draw.choice([one, other, formula, "'none'", f"left({one}, 2) || '***'"])
    masks = [
        mask(one, draw.choice(["Hash", "Hidden"])),
        mask(one, draw.choice(["SkipEnds", "HashSkipFirst"]), keep=2),
        mask(one, "Hash", when=f"{other} {draw.choice(['=', '<>'])} 'never'"),
        mask(one, "Custom", expr=custom),
        stage(
            "mask",
            fields=[{"name": other, "method": "Hash"}, {"name": one, "method": "Custom", "expr": custom}],
        ),
    ]
    choices = [
        *((each, fields) for each in [*masks, masks[0], convert(**{one: "VARCHAR"})]),
        (compute(**{target: formula}), [*fields, target]),
        (compute(**{new: one, one: f"upper({other})"}), [*fields, new]),
        (rename(one, new), [*rest, new]),
        (stage("select", keep=[one]), [one]),
        (stage("select", renameAll="upper(name)"), fields),
        (stage("select", renameAll="'r_' || name"), [f"r_{each}" for each in fields]),
        (query(f"SELECT {one} AS {new}, {other} FROM {previous}"), [new, other]),
        (query(f"SELECT sha256({one}) AS {one}, {one} AS {new} FROM {previous}"), [one, new]),
        (query(f"SELECT 'none' AS {one}, {one} || '' AS {new} FROM {previous}"), [one, new]),
        (query(f"SELECT * REPLACE ({formula} AS {one}), {one} AS {new} FROM {previous}"), [*fields, new]),
        (query(f"SELECT upper(x) AS {new} FROM (SELECT {formula} AS x FROM {previous})"), [new]),
        (stage("aggregate", groupBy=[one], fields=[{"name": new, "expr": f"max({other})"}]), [one, new]),
    ]
    both = {"inputs": [previous, "s0"]}
    choices += [
        (query(f"SELECT p.{one}, q.b AS {new} FROM {previous} p CROSS JOIN s0 q") | both, [one, new]),
        (query(f"SELECT {one} FROM {previous} UNION ALL SELECT c FROM s0") | both, [one]),
    ] * (previous != "s0")
    chosen, after = draw.choice(choices)
    return chosen, list(dict.fromkeys(after))


def generated(seed):
    draw = random.Random(seed)
    stages, fields = (
        [stage("files.read", path="in", **draw.choice([{}, {"columns": DECLARED}]))],
        ["a", "b", "c"],
    )
    if draw.random() < 0.3:
        stages += [compute(box="{'item': a}"), stage("flatten", fields=draw.choice([[], ["user", "box"]]))]
        fields += ["user_mail", "box_item"]
    for index in range(draw.randint(2, 5)):
        chosen, fields = next_stage(draw, fields, f"n{index}", f"s{len(stages) - 1}")
        stages.append(chosen)
    return chain(*stages, stage("test.capture"))


@pytest.mark.parametrize("seed", range(CASES))
def test_a_masked_column_shows_no_canary_and_each_canary_is_traced(tmp_path, monkeypatch, seed):
    with_test_stages(monkeypatch)
    CAPTURED.clear()
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_text(json.dumps(CANARIES | {"user": {"mail": CANARIES["user"]}}) + "\n")
    pipeline = generated(seed)
    Rig(tmp_path, pipeline).run()

    out = pipeline["stages"][-1]["name"]
    job = Job.model_validate({"metadata": {"name": "job"}, "spec": {"pipeline": {"name": "job"}}})
    written = trace({"job": Deployment(job, PipelineSpec.model_validate(pipeline), {})}).destinations[
        "job", out
    ]
    row, *more = captured(out)
    for name, value in (each for one in (row, *more) for each in one.items()):
        column, text = written.get(name), str(value).lower()
        shown = {source for source, canary in CANARIES.items() if canary[:2] in text}
        sources = {mark.name: column.masking(mark) for mark in column.marks("Source")}
        said = name, value, column.masking(), sources, pipeline
        assert column.present, said
        assert shown <= sources.keys(), said
        assert not (shown and column.masking() in HIDDEN), said
        assert not any(sources[each] in HIDDEN for each in shown), said
        if (
            re.fullmatch("[0-9a-f]{64}", text)
            and not column.marks("Opaque")
            and "SELECT" not in str(pipeline)
        ):
            assert column.masking(), said
    assert set(filter(written.has, written.known)) <= set(map(str.lower, row))
