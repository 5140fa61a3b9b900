"""Seeded properties: fusion and batching are invisible."""

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import sql
from headrace.engines.evaluation.chain import Chain, Link
from headrace.plugin.batch import ROW, numbered
from headrace.plugin.context import Context, Mounts, Writer
from headrace.stages.registry import stage_type
from tests.support.engine import captured, transform

# Each keeps its type whatever is assigned to it, so that any sequence of stages binds.
NUMBERS = [
    "a + b",
    "a * 4611686018427387904",
    "CAST(s AS BIGINT)",
    "b // a",
    "coalesce(absent, a)",
    "NULL::BIGINT",
]
NUMBERS += ["CASE WHEN CAST(s AS INT) > 0 THEN a ELSE b END", "year(strptime(s, '%Y-%m-%d'))", "length(S)"]
TEXTS = ["upper(s)", "s || a", "CAST(CAST(s AS DATE) AS VARCHAR)", "CAST(md5(s) AS UUID)"]
CONDITIONS = ["a > 0", "a <> b", "CAST(s AS INT) > 1", "s IS NULL", "b // a > 0", "absent IS NULL"]

conditions = st.sampled_from(CONDITIONS)
assignments = st.one_of(
    st.fixed_dictionaries({"name": st.sampled_from(["a", "b", "c"]), "expr": st.sampled_from(NUMBERS)}),
    st.fixed_dictionaries({"name": st.sampled_from(["s", "t"]), "expr": st.sampled_from(TEXTS)}),
)
stages = st.one_of(
    conditions.map(lambda where: ("filter", {"where": where})),
    st.lists(assignments, min_size=1, max_size=3).map(lambda fields: ("compute", {"fields": fields})),
    st.sampled_from(["TINYINT", "BIGINT"]).map(
        lambda to: ("convert", {"fields": [{"name": "b", "type": to}]})
    ),
    conditions.map(
        lambda when: ("mask", {"fields": [{"name": "s", "method": "SkipEnds", "keep": 1, "when": when}]})
    ),
    st.just(("select", {"rename": [{"from": "a", "to": "b"}, {"from": "b", "to": "a"}]})),
    st.just(("select", {"keep": ["s", "b", "a", "absent"]})),
)
routes = st.tuples(conditions, conditions, st.sampled_from(["All", "First"])).map(
    lambda drawn: (
        "route",
        {"lanes": [{"name": "x", "where": drawn[0]}, {"name": "z", "where": drawn[1]}], "match": drawn[2]},
    )
)
integers = st.none() | st.integers(-3, 3) | st.just(1000)
texts = st.sampled_from([None, "", "1", "2", "2.7", "x", "2026-12-01"])
SCHEMA = pa.schema({"a": pa.int64(), "b": pa.int64(), "s": pa.string()})
tables = st.lists(
    st.fixed_dictionaries({"a": integers, "b": integers, "s": texts}), min_size=3, max_size=12
).map(lambda rows: pa.Table.from_pylist(rows, SCHEMA))


class CountingConnection:
    """Tells whether the fused evaluator really took one query, or quietly handed over to the other."""

    def __init__(self):
        self._connection = sql.connect()
        self.queries = 0

    def register(self, name, table):
        self.queries += 1
        self._connection.register(name, table)

    def __getattr__(self, name):
        return getattr(self._connection, name)


def evaluate(drawn, table, folder, *, fused, guards=True):
    context = Context("stage", Writer("test"), "run", Mounts(folder, folder), folder)
    links = [
        Link(f"s{index}", stage_type(type_).model_validate(config).open(context).steps)
        for index, (type_, config) in enumerate(drawn)
    ]
    connection = CountingConnection()
    result = Chain(links, connection, fused=fused, guards=guards).evaluate(numbered(table))
    # Without guards, the first query may throw and be followed by the one that has them.
    assert not fused or connection.queries <= (1 if guards else 2)
    errors = [
        (stage, each.code, each.message, each.records.schema, record)
        for stage, each in result.rejected
        for record in each.records.to_pylist()
    ]
    lanes = {lane: (batch.schema, batch.to_pylist()) for lane, batch in result.lanes.items()}
    return lanes, sorted(errors, key=lambda error: error[-1][ROW]), result.dropped


@settings(max_examples=80)
@given(st.lists(stages, min_size=1, max_size=4), st.lists(routes, max_size=1), tables)
def test_fused_equals_unfused(tmp_path_factory, drawn, route, table):
    folder = tmp_path_factory.getbasetemp()
    unfused = evaluate(drawn + route, table, folder, fused=False)
    assert evaluate(drawn + route, table, folder, fused=True) == unfused
    assert evaluate(drawn + route, table, folder, fused=True, guards=False) == unfused


SUMMARY = {
    "type": "aggregate",
    "config": {
        "groupBy": ["a"],
        "fields": [{"name": "all", "expr": "list(s)"}, {"name": "sum", "expr": "sum(b / 3)"}],
    },
}


def outcome(folder, drawn, route, batches, size):
    wired = [{"type": type_, "config": config} for type_, config in [*drawn, route]]
    wired[0] |= {"requiredFields": ["b"], "preconditions": ["a IS DISTINCT FROM 3"]}
    lanes = [f"s{len(drawn)}.{lane}" for lane in ("default", "x", "z")]
    summary = {**SUMMARY, "name": "summary", "inputs": lanes}
    result = transform(
        folder,
        batches,
        *wired,
        summary,
        reads={"out": lanes, "sums": ["summary"]},
        batch={"size": size},
        optionalFields=["absent"],
    )
    assert result.report.outcome == "Succeeded", result.report
    errors = sorted(repr({**error, "time": None}) for error in result.errors)
    return result.out, captured("sums"), errors, result.rig.totals


@settings(max_examples=20)
@given(st.lists(stages, min_size=1, max_size=3), routes, tables, st.integers(1, 5), st.integers(0, 3))
def test_results_do_not_depend_on_batch_boundaries(tmp_path_factory, drawn, route, table, size, cut):
    whole = outcome(tmp_path_factory.mktemp("whole"), drawn, route, [table], 1000)
    assert (
        outcome(tmp_path_factory.mktemp("cut"), drawn, route, [table.slice(0, cut), table.slice(cut)], size)
        == whole
    )
