"""Edits while a stage holds records: those that the records would evade or not suffice for, and the rest."""

import re

import pytest

from tests.analysis.impact.builders import compute, convert, mask, rename, stage, where
from tests.stages.processors.harness import SCRIPTS, STOP, Trial, sql, timed, windows

SECRET = "ann@example.com"
HASH, DROP = mask("k"), stage("select", drop=["k"])
DEDUPE = stage("dedupe", keys=["k"])


def join(within="1m", required=True, key="v"):
    sides = [{"name": "a", "keys": [key]}, {"name": "b", "keys": [key], "required": required}]
    return stage("join", within=within, inputs=sides)


def sql_join(kind="", minutes=1, items="a.k", on="a.v = b.v"):
    near = f"b._hr_time BETWEEN a._hr_time AND a._hr_time + INTERVAL {minutes} MINUTE"
    return sql(f"SELECT {items} FROM a {kind} JOIN b ON {on} AND {near}")


def over(frame, rest=""):
    return sql(f"SELECT k, sum(v) OVER ({frame} PRECEDING) AS s FROM a {rest}")


def tumble(rest="", operand="v"):
    return sql(
        f"SELECT window_start, sum({operand}) AS s FROM tumble(a, INTERVAL 1 MINUTE) {rest} GROUP BY ALL"
    )


class Held:
    """A run that was stopped while `it` held the first record of the input `a`."""

    def __init__(self, folder, *shape):
        self.trial = Trial(folder, DEDUPE, {"raw": [timed((1, SECRET, 1)), STOP, timed((2, "bo", 2))]})
        SCRIPTS["b"] = [timed((0, "-", 0), fields=("t", "w", "v"))]
        assert self.edit(*shape).outcome == "Drained"
        SCRIPTS["b"].append(timed((3, "paid", 1), fields=("t", "w", "v")))

    def edit(self, before, holder, after=(), given=None):
        is_join = "JOIN" in str(holder) or holder["type"] == "join"
        feed = {"type": "test.feed", "config": self.trial.origin | {"follow": False}}
        row = [feed, *before, where("true"), holder, *after, stage("files.write", path="out", mode="Append")]
        names = ["raw", *(f"s{n}" for n in range(len(row) - 1))]
        names[len(before) + 1 : len(before) + 3] = ["a", "it"]
        stages = [each | {"name": names[n], "inputs": names[:n][-1:]} for n, each in enumerate(row)]
        stages[len(before) + 2]["inputs"] += ["b"] * is_join
        declared = [{"name": "rate", "type": "integer", "default": 1}] * ("${" in str(holder))
        self.trial.rig.pipeline = {
            "stages": [feed | {"name": "b"}] * is_join + stages,
            "parameters": declared,
        }
        self.trial.rig.job["parameters"] = given or {}
        return self.trial.engine()

    def agree(self, token):
        self.trial.rig.job["discardOffsets"] = [token]
        self.trial.run()
        return self.trial.rig.lines("out")


RANGE, ROWS = "ORDER BY _hr_time RANGE INTERVAL {} MINUTE", "PARTITION BY {} ORDER BY _hr_time ROWS {}"
EVADED = {
    "mask moved before a join": (([], join(), [HASH]), ([HASH], join())),
    "drop moved before a join": (([], sql_join(items="*"), [DROP]), ([DROP], sql_join(items="*"))),
    "mask made stronger": (([HASH], join()), ([mask("k", "Hidden")], join())),
    "keep before a join": (([], join()), ([stage("select", keep=["t", "v"])], join())),
    "renamed before a join": (([], join(), [HASH]), ([rename("k", "e")], join(), [mask("e", optional=True)])),
    "filter moved before a join": (([], join(), [where("v > 1")]), ([where("v > 1")], join())),
    "mask before a window's key": (([], windows(groupBy=["k"])), ([HASH], windows(groupBy=["k"]))),
    "mask before OVER": (([], over(RANGE.format(1))), ([HASH], over(RANGE.format(1)))),
    "mask before dedupe": (([], DEDUPE), ([HASH], DEDUPE)),
}
UNFIT = {
    "formula moved before a join": (([], join(), [compute(x="v * 2")]), ([compute(x="v * 2")], join())),
    "key retyped": (([], DEDUPE), ([convert(k="BLOB")], DEDUPE)),
    "operand changed": (([compute(x="v")], windows("sum(x)")), ([compute(x="v * 2")], windows("sum(x)"))),
    "join widened": (([], join()), ([], join("2m"))),
    "join made outer": (([], join()), ([], join(required=False))),
    "outer join narrowed": (([], join(required=False)), ([], join("30s", required=False))),
    "sql join widened": (([], sql_join()), ([], sql_join(minutes=2))),
    "outer condition": (([], sql_join("LEFT")), ([], sql_join("LEFT", on="a.v < b.v"))),
    "metadata": (([], sql_join()), ([], sql_join(items="a._hr_source AS s"))),
    "range widened": (([], over(RANGE.format(1))), ([], over(RANGE.format(2)))),
    "more rows": (([], over(ROWS.format("k", 1))), ([], over(ROWS.format("k", 2)))),
    "other partitions": (([], over(ROWS.format("k", 1))), ([], over(ROWS.format("v", 1)))),
    "WHERE of OVER": (([], over(RANGE.format(1), "WHERE v > 0")), ([], over(RANGE.format(1)))),
    "WHERE of a window": (([], tumble("WHERE v > 0")), ([], tumble())),
    "parameter": (([], tumble(operand="v * ${rate}")), ([], tumble(operand="v * ${rate}"), [], {"rate": 2})),
    "dedupe remembers more": (([], stage("dedupe", keys=["k"], count=5)), ([], DEDUPE)),
}
FREE = {
    "filter before": (([where("v > 0")], join()), ([where("v >= 0")], join())),
    "new field before": (([], join()), ([compute(x="v * 2")], join())),
    "mask after": (([], join()), ([], join(), [HASH])),
    "mask made optional": (([HASH], join()), ([mask("k", optional=True)], join())),
    "TRY_CAST": (([compute(x="CAST(v AS INT)")], join()), ([compute(x="TRY_CAST(v AS INT)")], join())),
    "mask of what a window does not hold": (([], windows("sum(v)")), ([HASH], windows("sum(v)"))),
    "drop of what dedupe does not compare": (([], DEDUPE), ([stage("select", drop=["v"])], DEDUPE)),
    "inner join narrowed": (([], join()), ([], join("30s"))),
    "inner condition and items": (([], sql_join()), ([], sql_join(items="a.k, b.w", on="a.v <= b.v"))),
    "range narrowed": (([], over(RANGE.format(2))), ([], over(RANGE.format(1)))),
}


def tokens(report):
    assert report.reason == "OrphanedOffsets", report
    return re.findall(r"add '(it:\S+)'", report.message)


@pytest.mark.parametrize("case", EVADED)
def test_an_edit_that_held_records_would_evade_stalls_until_they_are_given_up(case, tmp_path):
    before, after = EVADED[case]
    held = Held(tmp_path, *before)
    earlier = held.trial.rig.lines("out")
    (token,) = tokens(held.edit(*after))
    assert str(held.agree(token)).count(SECRET) == str(earlier).count(SECRET)


@pytest.mark.parametrize("case", UNFIT)
def test_an_edit_for_which_the_state_is_too_little_stalls_and_changing_back_settles_it(case, tmp_path):
    before, after = UNFIT[case]
    held = Held(tmp_path, *before)
    assert len(tokens(held.edit(*after))) == 2
    assert held.edit(*before).outcome == "Succeeded"


@pytest.mark.parametrize("case", FREE)
def test_a_harmless_edit_is_free(case, tmp_path):
    before, after = FREE[case]
    assert Held(tmp_path, *before).edit(*after).outcome == "Succeeded"


@pytest.mark.parametrize(("choice", "total"), [(0, 4), (1, 5)], ids=["given up", "kept"])
def test_the_state_is_given_up_or_kept_as_the_token_says(choice, total, tmp_path):
    before, after = UNFIT["operand changed"]
    held = Held(tmp_path, *before)
    assert [row["f0"] for row in held.agree(tokens(held.edit(*after))[choice])] == [total]


def looked_up(column="mail", records=(), **options):
    rows = [{"k": SECRET, "mail": "m", "team": "t"}, *records]
    fields = [{"name": "c", "column": column, **options}]
    return stage("lookup", records=rows, keys=[{"field": "k"}], fields=fields)


def dated(format_):
    return [
        compute(c="'01/02/2026'"),
        stage("convert", fields=[{"name": "c", "type": "DATE", "format": format_}]),
    ]


@pytest.mark.parametrize(
    ("before", "after", "fits"),
    [
        ([looked_up()], [looked_up("team")], False),
        ([looked_up()], [looked_up(default="none")], False),
        ([looked_up()], [looked_up(records=[{"k": "bo", "mail": "n", "team": "t"}])], True),
        (dated("%d/%m/%Y"), dated("%m/%d/%Y"), False),
    ],
)
def test_a_lookup_or_a_format_decides_how_a_held_field_is_made(before, after, fits, tmp_path):
    holder = windows(groupBy=["c"])
    report = Held(tmp_path, before, holder).edit(after, holder)
    assert (report.outcome == "Succeeded") if fits else ("make 'c' in another way" in report.message)
