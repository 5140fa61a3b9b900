"""Writers of one table that `validate` can tell would remove each other's rows."""

import pytest
import yaml

from headrace.analysis.folder import check_manifests
from headrace.analysis.graph import build_graph
from headrace.analysis.manifests import load_manifests
from headrace.analysis.parameters import ANY_RUN
from headrace.analysis.rules.tables import replacing_stages
from headrace.analysis.validate import validate_pipeline
from headrace.api.pipeline import PipelineSpec
from tests.support.manifests import resource

_LOGGED = "tables: [{name: public.orders, method: LogBased}]"
_FULL = "tables: [{name: public.orders}]"
_RISING = "tables: [{name: public.orders, replicationKey: id}]"
_DATED = "query: 'SELECT * FROM orders WHERE day = ${run.date}'"
_BY_DAY = "scope: [{name: day, value: '${run.date}'}]"


def read(name, options):
    return f"- {{name: {name}, type: postgres.read, config: {{connection: {name}, {options}}}}}\n"


def write(name, inputs, options="", extra=""):
    config = f"{{connection: wh, {options}}}"
    return f"- {{name: {name}, type: postgres.write, inputs: [{inputs}], {extra} config: {config}}}\n"


def region(value):
    return f"scope: [{{name: region, value: {value}}}]"


def spec(stages):
    return PipelineSpec.model_validate({"stages": yaml.safe_load(stages)})


def errors(stages):
    return [each.code for each in validate_pipeline(spec(stages)) if each.severity == "Error"]


@pytest.mark.parametrize(
    ("source", "destinations", "collides"),
    [
        (_FULL, write("w", "eu, us"), True),
        (_LOGGED, write("w", "eu, us", "mode: Upsert"), True),
        (_RISING, write("w", "eu, us", "keys: [id]"), True),
        (_FULL, write("a", "eu", "mode: Replace") + write("b", "us", "mode: Append"), True),
        (_FULL, write("a", "eu", region("eu")) + write("b", "us", region("eu")), True),
        (_FULL, write("a", "eu", region("eu")) + write("b", "us"), True),
        (_LOGGED, write("a", "eu", region("eu")) + write("b", "us", region("us")), False),
        (_FULL, write("a", "eu", "schema: eu") + write("b", "us", "schema: us"), False),
        (_RISING, write("w", "eu, us", "mode: Append"), False),
        (_FULL, write("w", "eu, us", "mode: Replace"), False),
        (_FULL, write("a", "eu") + write("b", "us", extra="runIf: '1 = 2',"), False),
    ],
)
def test_two_shards(source, destinations, collides):
    assert errors(read("eu", source) + read("us", source) + destinations) == ["TablesCollide"] * collides


@pytest.mark.parametrize(("condition", "collides"), [("id < 5", True), ("_hr_table = 'public.a'", False)])
def test_two_lanes_collide_unless_they_part_the_tables(condition, collides):
    route = (
        f'- {{name: r, type: route, inputs: [eu], config: {{lanes: [{{name: a, where: "{condition}"}}]}}}}\n'
    )
    stages = read("eu", _LOGGED) + route + write("a", "r.a") + write("b", "r.default")
    assert errors(stages) == ["TablesCollide"] * collides


@pytest.mark.parametrize(
    ("source", "options", "is_valid", "can_backfill"),
    [
        (_DATED, "table: t, keys: [id]", False, False),
        (_DATED, "table: t, mode: Replace", True, False),
        (_FULL, "table: t", True, False),
        (_DATED, f"table: t, {_BY_DAY}", True, True),
        (_DATED, f"table: t, mode: Replace, {_BY_DAY}", True, True),
        (_DATED, "table: 't_${run.date}'", True, True),
        (_DATED, "table: t, mode: Upsert, keys: [id]", True, True),
    ],
)
def test_one_date_does_not_replace_another_unasked(source, options, is_valid, can_backfill):
    stages = read("eu", source) + write("w", "eu", options)
    assert errors(stages) == ["TablesCollide"] * (not is_valid)
    assert any(replacing_stages(build_graph(spec(stages), ANY_RUN))) != can_backfill


@pytest.mark.parametrize(
    ("options", "collides"), [("", True), (region("'${region}'"), False), ("takeOverFrom: [eu]", False)]
)
def test_two_jobs_of_a_folder(tmp_path, options, collides):
    stages = yaml.safe_load(read("shop", _FULL) + write("w", "shop", options))
    resources = [("Pipeline", "p", {"parameters": [{"name": "region"}], "stages": stages})]
    resources += [
        ("Job", each, {"pipeline": {"name": "p"}, "parameters": {"region": each}}) for each in ("eu", "us")
    ]
    documents = (resource(kind, name, **body) for kind, name, body in resources)
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(documents))
    problems = check_manifests(load_manifests([tmp_path]), "partial")
    assert [each.code for each in problems if each.severity == "Error"] == ["TablesCollide"] * collides


@pytest.mark.parametrize(
    "rest",
    [
        write("w", "a, b", "table: t, keys: [id]"),
        write("v", "a", "table: t, keys: [id]") + write("w", "b", "table: t, keys: [id]"),
        "- {name: j, type: sql, inputs: [a, b], config: {query: 'SELECT * FROM a JOIN b USING (id)'}}\n"
        + write("w", "j", "table: t, keys: [id]"),
    ],
)
def test_a_jobs_records_of_no_table_may_be_upserted_together(rest):
    files = "".join(f"- {{name: {each}, type: files.read, config: {{path: {each}.csv}}}}\n" for each in "ab")
    assert "TablesCollide" not in errors(files + rest)
