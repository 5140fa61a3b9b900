"""The `python` stage, a record or a batch at a time, in a real engine."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace import sql
from headrace.plugin.tables import TableInfo, table_of, with_table
from tests.plugin.results import failures, numbers
from tests.support.engine import CAPTURED, TABLES, Rig, captured, transform
from tests.support.stages import PASS_ON, python

MASK = "{type: mask, config: {fields: [{name: contact, method: Hidden}]}}"


def columns(**types):
    return [{"name": name, "type": type_} for name, type_ in types.items()]


def table(query):
    with sql.connect() as connection:
        return sql.fetch(connection.sql(query))


def test_a_record_gives_any_number_of_records(tmp_path):
    code = """
        def transform(record, emit):
            record["tags"] = []
            for copy in range(record["n"]):
                record["tags"].append(copy * context.parameters["step"])
                emit(record)
    """
    result = transform(
        tmp_path, numbers(3), python(code), parameters=[{"name": "step", "type": "integer", "default": 5}]
    )
    assert result.out == [{"n": 1, "tags": [0]}, {"n": 2, "tags": [0]}, {"n": 2, "tags": [0, 5]}]


def test_named_lanes_errors_and_alerts(tmp_path):
    code = """
        def transform(record, emit):
            emit(record, "odd" if record["n"] % 2 else "even")
            if record["n"] == 2:
                emit.error("two is out", "Two")
            if record["n"] > 2:
                emit.alert("a large one")
            record["n"] = 1 // (record["n"] - 1)
    """
    reads = {"out": ["s0.odd"], "even": ["s0.even"]}
    result = transform(tmp_path, numbers(5), python(code, lanes=["odd", "even"]), reads=reads)
    assert (result.out, captured("even")) == ([{"n": 3}], [{"n": 0}, {"n": 4}])
    assert failures(result) == [
        ({"n": 1}, "CodeFailed", 'ZeroDivisionError at line 7: record["n"] = 1 // (record["n"] - 1)'),
        ({"n": 2}, "Two", "two is out"),
    ]
    assert result.rig.checkpoints.specs[0].state.warnings == ["stage 's0': a large one"]


def test_it_can_mend_another_stages_error_records(tmp_path):
    mend = """
        def transform(error, emit):
            emit({"n": {"two": 2}[error["record"]["n"]], "by": error["stage"], "why": error["code"]})
    """
    typed = {"name": "typed", "type": "convert", "config": {"fields": columns(n="INTEGER")}}
    stages = (typed, python(mend) | {"inputs": ["typed.errors"]})
    result = transform(tmp_path, [{"n": "1"}, {"n": "two"}], *stages, reads={"out": ["typed", "s1"]})
    assert result.out == [{"n": 1}, {"n": 2, "by": "typed", "why": "ConversionFailed"}]


EVERY_TYPE = """
    FROM (VALUES
      (1::INTEGER, 1.50::DECIMAL(10,2), 0.1::FLOAT, 'nan'::DOUBLE, 'é', '\\xff'::BLOB, DATE '2026-12-01',
       TIMESTAMP_NS '2026-12-01 08:00:00.123456789', TIMESTAMPTZ '2026-12-01 08:00:00+01', TIME '08:15:00',
       INTERVAL '1 month 2 days', {'a': 1, 'b': [1.5]}, MAP {'k': 1}, '{"x":0.1234567890123456789012}'::JSON),
      (NULL, NULL, NULL, 1, '', NULL, DATE 'infinity', TIMESTAMP_NS '2026-12-01 08:00:00',
       TIMESTAMPTZ 'infinity', NULL, NULL, NULL, NULL, '"text"'::JSON)
    )
"""


def test_what_the_code_leaves_alone_keeps_its_type_and_value(tmp_path):
    given = table(EVERY_TYPE)
    assert transform(tmp_path, given, python(PASS_ON), reads={"raw": ["s0"]}).errors == []
    (out,) = CAPTURED["raw"]
    assert out.schema == given.schema
    assert str(out) == str(given)


def test_new_values_get_types_of_their_own(tmp_path):
    code = """
        from datetime import UTC, date, datetime, timedelta
        from decimal import Decimal
        def transform(record, emit):
            emit({"n": int(record["n"]), "d": Decimal("1.5"), "day": date(2026, 12, 1), "nothing": None,
                  "at": datetime(2026, 12, 1, tzinfo=UTC), "took": timedelta(days=1, seconds=1.5),
                  "more": {"day": date(2026, 12, 1), "d": Decimal("0.1")}})
    """
    (out,) = transform(tmp_path, [{"n": "3"}], python(code)).out
    assert out.pop("took") == (0, 1, timedelta(seconds=1.5) // timedelta(microseconds=1) * 1000)
    assert out == {
        "n": 3,
        "d": Decimal("1.5"),
        "day": date(2026, 12, 1),
        "nothing": None,
        "at": datetime(2026, 12, 1, tzinfo=UTC),
        "more": {"day": "2026-12-01", "d": 0.1},
    }


@pytest.mark.parametrize("size", [1, 2, 100])
def test_the_first_value_settles_a_type_wherever_batches_end(tmp_path, size):
    code = "def transform(record, emit): emit({'v': [None, 1, 2.5, 3.0, True, 2**70, 'x'][record['n']]})"
    result = transform(tmp_path, numbers(7), python(code), batch={"size": size})
    assert result.out == [{"v": None}, {"v": 1}, {"v": 3}]
    message = "the code gave 'v' a value that BIGINT cannot hold; declare its type in columns"
    assert failures(result) == [({"n": n}, "ConversionFailed", message) for n in (2, 4, 5, 6)]


@pytest.mark.parametrize(
    ("type_", "held", "refused"),
    [
        ("INTEGER", {"2.0": 2, "'7'": 7}, ["2.7", "2**31", "[1]", "object()"]),
        ("DECIMAL(10,2)", {"19.99": Decimal("19.99"), "3": Decimal(3)}, ["0.1 + 0.2", "1e12"]),
        ("DOUBLE", {"1": 1.0, "float('inf')": float("inf")}, ["2**53 + 1"]),
        ("DATE", {"'2026-12-01'": date(2026, 12, 1)}, ["datetime(2026, 12, 1, 8)", "5"]),
        ("VARCHAR", {"1": "1", "{'a': None}": '{"a":null}'}, ["b'\\xff'", "'\\ud800'"]),
        ("UUID", {"'A' * 32": "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"}, ["'x'"]),
        ("STRUCT(a INTEGER, b DATE)", {"{'a': 1}": {"a": 1, "b": None}}, ["{'c': 1}", "{'a': 1.5}"]),
        ("VARCHAR[]", {"('a',)": ["a"]}, ["'abc'"]),
    ],
)
def test_a_declared_column_takes_only_what_it_holds_exactly(tmp_path, type_, held, refused):
    values = ", ".join([*held, *refused])
    code = f"from datetime import *\ndef transform(r, emit): emit({{'V': [{values}][r['n']], 'other': 1}})"
    result = transform(tmp_path, numbers(len(held) + len(refused)), python(code, columns=columns(v=type_)))
    assert result.out == [{"v": each} for each in held.values()]
    assert len(result.errors) == len(refused)


def test_reads_limits_what_the_code_sees_and_keep_others_what_columns_drops(tmp_path):
    options = {"reads": ["A", "absent"], "columns": columns(A="DOUBLE"), "keepOthers": True}
    result = transform(tmp_path, [{"a": 1, "b": 2}], python(PASS_ON, **options))
    assert repr(result.out) == "[{'A': 1.0, 'absent': None}]"


def test_fields_keep_their_order_from_batch_to_batch(tmp_path):
    stage = python(PASS_ON, columns=columns(B="DOUBLE"), keepOthers=True)
    result = transform(tmp_path, [{"a": 1, "b": 2, "c": 3}] * 2, stage, batch={"size": 1})
    assert list(map(list, result.out)) == [["a", "B", "c"]] * 2


def test_output_inherits_metadata_and_table(tmp_path):
    info = TableInfo(name="shop.orders", keys=("id",), dialect="postgres", types=(("id", "int4"),), load="1")
    given = with_table(pa.table({"id": [1], "_hr_table": ["shop.orders"], "_hr_source": ["here"]}), info)
    code = "def transform(record, emit): emit(record | {'seen': emit.metadata('_hr_source')})"
    after = "{type: compute, config: {fields: [{name: still, expr: _hr_table || _hr_source}]}}"
    result = transform(tmp_path, given, python(code), after)
    assert result.out == [{"id": 1, "seen": "here", "still": "shop.ordershere"}]
    assert table_of(CAPTURED["out"][0]) == info.but(types=(), origin="in")
    transform(tmp_path, given, python("def transform(record, emit): pass"))
    assert [(each.num_rows, table_of(each).load) for each in CAPTURED["out"]] == [(0, "1")]


@pytest.mark.parametrize("options", [{}, {"columns": columns(contact="VARCHAR")}, {"reads": ["email"]}])
def test_errors_do_not_get_around_a_mask_behind_the_code(tmp_path, options):
    code = """
        def transform(record, emit):
            if record["email"].startswith("b"):
                emit.error("bad: " + record["email"])
            if record["email"].startswith("c"):
                int(record["email"])
            emit({"contact": record["email"]})
    """
    records = [{"email": f"{name}@secret.example"} for name in "abc"]
    result = transform(tmp_path, records, python(code, **options), MASK)
    assert (result.out, len(result.errors)) == ([{"contact": "hidden"}], 2)
    assert "secret" not in str(result.errors)


@pytest.mark.parametrize(
    ("code", "message", "retryable"),
    [
        ("import absent\n" + PASS_ON, "No module named 'absent') at line 1: import absent", False),
        ("def transform(record, emit): emit(recrod)", "name 'recrod' is not defined", False),
        ("def transform(record, emit): return record", "pass records to emit()", False),
        ("def transform(record, emit): yield record", "pass records to emit()", False),
        ("def transform(record, emit): emit(1)", "emit() takes a dict", False),
        ("def transform(record, emit): emit({1: 1})", "not a str", False),
        ("def transform(record, emit): emit({'a': {1}})", "emits a set", False),
        ("def transform(record, emit): emit(record, 'x')", "only its main lane", False),
        ("def transform(record, emit): raise SystemExit", "SystemExit at line 1", False),
        ("def transform(record, emit): raise TimeoutError(record)", "TimeoutError at line 1", True),
        ("def transform(record, emit): raise StageError('no more')", "no more", False),
        ("def start(): 1 / 0\ndef close(): file.close()\n" + PASS_ON, "ZeroDivisionError at line 1", False),
        ("def transform_batch(batch, emit): batch['x']", "KeyError at line 1", False),
    ],
)
def test_what_no_record_is_to_blame_for_fails_the_run(tmp_path, code, message, retryable):
    report = transform(tmp_path, numbers(1), python(code)).report
    assert (report.outcome, report.stage, report.retryable) == ("Failed", "s0", retryable)
    assert message in report.message


def test_batches(tmp_path):
    code = """
        import pyarrow.compute as pc
        class Halve(BatchTransform):
            def transform_batch(self, batch, emit):
                negative = pc.less(batch["n"], 0)
                emit.error(batch.filter(negative), "negative")
                batch = batch.filter(pc.invert(negative))
                emit(batch.append_column("half", pc.divide(batch["n"], 2.0)))
    """
    records = [{"n": n, "unread": "x"} for n in (4, -2, 3, 6)]
    result = transform(tmp_path, records, python(code, reads=["n"], columns=columns(half="INTEGER")))
    assert repr(result.out) == "[{'half': 2}, {'half': 3}]"
    assert [each[:2] for each in failures(result)] == [
        (records[1], "Refused"),
        (records[2], "ConversionFailed"),
    ]


@pytest.mark.parametrize(
    ("last", "hooks"), [("pass", "start transform finish close"), ("exit()", "start transform close")]
)
def test_hooks_come_in_order(tmp_path, last, hooks):
    code = f"""
        def note(hook):
            with open(context.mounts.workdir / "hooks", "a") as file:
                print(hook, file=file)
        def start(): note("start")
        def transform(record, emit): note("transform"); {last}
        def finish(emit): note("finish"); emit({{"end": True}})
        def close(): note("close")
    """
    result = transform(tmp_path, numbers(1), python(code))
    assert (tmp_path / "hooks").read_text().split() == hooks.split()
    assert result.out == [{"end": True}] * ("finish" in hooks)


def test_code_acts_before_and_after_a_run(tmp_path):
    code = """
        def transform(event, emit):
            with open(context.mounts.workdir / "runs", "a") as file:
                print(event["type"], event["outcome"], file=file)
    """
    TABLES["in"] = [pa.table({"n": [1]})]
    stages = [
        {"name": "in", "type": "test.emit"},
        {"name": "out", "type": "discard", "inputs": ["in"]},
        {"name": "run", "type": "lifecycle"},
        {"name": "act", "inputs": ["run.start", "run.stop"], **python(code)},
        {"name": "done", "type": "discard", "inputs": ["act"]},
    ]
    Rig(tmp_path, {"stages": stages}).run()
    assert (tmp_path / "runs").read_text() == "pipeline-start None\npipeline-stop Succeeded\n"


def test_secrets_come_through_connections(tmp_path):
    (tmp_path / "secrets/api").mkdir(parents=True)
    (tmp_path / "secrets/api/token").write_text("four")
    code = "def transform(record, emit): emit({'n': len(context.connections['api'].secret('token'))})"
    connections = {"api": {"type": "generic", "secrets": {"token": {"name": "api", "key": "token"}}}}
    result = transform(tmp_path, numbers(1), python(code, connections=["api"]), connections=connections)
    assert result.out == [{"n": 4}]


def test_lookups(tmp_path):
    (tmp_path / "rates.csv").write_text("currency,rate\nEUR,2\nEUR,3\n")
    lookups = {
        "rates": {"file": {"path": "rates.csv"}, "keys": ["Currency"], "onMultiple": "First"},
        "zones": {"records": [{"a": "EUR", "b": 1, "zone": "euro"}], "keys": ["a", "b"]},
    }
    code = """
        def transform(record, emit):
            zone = lookups["zones"].get((record["c"], 1))
            emit({"rate": int(lookups["rates"][record["c"]].pop("rate")), "zone": zone["zone"]})
    """
    result = transform(tmp_path, [{"c": "EUR"}, {"c": "XXX"}, {"c": "EUR"}], python(code, lookups=lookups))
    assert result.out == [{"rate": 2, "zone": "euro"}] * 2
    assert "KeyError at line 3" in result.errors[0]["message"]


def test_state_types_and_metrics_outlive_an_engine(tmp_path):
    code = """
        class Total(Transform):
            total = 0
            def transform(self, record, emit):
                self.total += record["n"]
                self.context.metrics.count("seen")
                self.context.metrics.gauge("total", self.total)
                emit({"total": self.total if self.total < 3 else float(self.total)})
            def snapshot(self): return self.total
            def restore(self, snapshot): self.total = snapshot
    """
    stages = [
        {"name": "in", "type": "test.emit"},
        {"name": "sum", "inputs": ["in"], **python(code)},
        {"name": "out", "type": "test.capture", "inputs": ["sum"]},
    ]
    CAPTURED.clear()
    TABLES["in"] = [pa.table({"n": [n]}) for n in (1, 1)]
    rig = Rig(tmp_path, {"stages": stages}).run()
    # As if that engine had been drained in the middle of the run.
    stored = rig.store.load(0)
    rig.store.swap(stored.but(spec=stored.spec.but(state=stored.spec.state.but(progress="Reading"))))
    TABLES["in"] += [pa.table({"n": [5]})]
    assert rig.engine().outcome == "Succeeded"
    assert repr(captured("out")) == "[{'total': 1}, {'total': 2}, {'total': 7}]"
    assert rig.checkpoints.specs[0].state.metrics == {"sum": {"seen": 3, "total": 7}}
    TABLES["in"] += [pa.table({"n": [1]})]
    assert rig.run().checkpoints.specs[0].state.metrics == {"sum": {"seen": 1, "total": 8}}


def test_a_snapshot_that_json_would_change_is_refused(tmp_path):
    code = PASS_ON + "\ndef snapshot(): return {1: 2}\ndef restore(snapshot): pass"
    assert "key that is not a str" in transform(tmp_path, numbers(1), python(code)).report.message


@pytest.mark.parametrize(
    ("code", "options", "is_misspelt"),
    [
        ("def transform(r, emit): emit({'total': 1})", {"columns": columns(totl="BIGINT")}, True),
        ("def transform_batch(b, emit): emit(b)", {"columns": columns(stauts="VARCHAR")}, True),
        (PASS_ON, {"columns": columns(status_reason="VARCHAR")}, False),
        ("def transform(r, emit): r.get('stauts') and emit(r)", {}, True),
        ("def transform(r, emit): r['stauts'] and emit(r)", {}, True),
        ("def transform(r, emit): r.get('coupon') or emit(r)", {}, False),
        ("def transform(r, emit): (r.get('statuss') or r['status']) and emit(r)", {}, False),
        ("def transform(r, emit): r['status2'] = 1; r['status2'] and emit(r)", {}, False),
    ],
)
def test_a_misspelt_field_stops_the_run(code, options, is_misspelt, tmp_path):
    rig = filing(tmp_path, python(code, **options))
    (tmp_path / "1.json").write_text('[{"status": "paid"}]')
    assert (rig.engine().reason == "UnknownField", bool(rig.lines("out"))) == (is_misspelt, not is_misspelt)


def test_code_does_not_go_on_without_a_field_that_was_renamed(tmp_path):
    code = "def transform(r, emit): r.get('status') == 'paid' and emit(r)"
    rig = filing(tmp_path, python(code))
    (tmp_path / "1.json").write_text('[{"id": 1, "status": "paid"}]')
    rig.run().arrange(new_run=True)
    (tmp_path / "2.json").write_text('[{"id": 2, "state": "paid"}]')
    assert rig.engine().reason == "UnknownField"
    rig.pipeline["stages"][1] |= python(code.replace("status", "state"))
    assert [each["id"] for each in rig.run().lines("out")] == [1, 2]


def filing(folder, stage):
    stages = [
        {"name": "in", "type": "files.read", "config": {"path": "*.json"}},
        {"name": "it", "inputs": ["in"], **stage},
        {"name": "out", "type": "files.write", "inputs": ["it"], "config": {"path": "out"}},
        {"name": "errors", "type": "discard", "inputs": ["*.errors"]},
    ]
    return Rig(folder, {"stages": stages})
