"""Whole pipelines: lanes, errors, events, parameters, the shapes of exports, and gaps."""

import json
import zipfile

import fastavro
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.importers.checking import check
from headrace.importers.streamsets import import_exports
from tests.importers.imported import land
from tests.importers.streamsets.exports import directory, export, files, finisher, imported, pairs, raw, stage
from tests.support.command import headrace
from tests.support.engine import Rig

ORDERS = "id,kind,total\n1,card,150.50\n2,cash,500\n3,card,7\n4,cash,8\n5,card,lots\n1,card,150.50\n,cash,1\n"
CSV = {"dataFormat": "DELIMITED", "dataFormatConfig.csvHeader": "WITH_HEADER"}


def ids(rig, folder):
    return [each.get("record", each)["id"] for each in rig.lines(folder)]


def selector(*predicates, inputs=("in",), **options):
    lanes = [f"lane{at}" for at in range(len(predicates) + 1)]
    entries = [
        {"outputLane": lane, "predicate": it}
        for lane, it in zip(lanes, [*predicates, "default"], strict=True)
    ]
    return stage("split", "SelectorDProcessor", inputs, {"lanePredicates": entries, **options}, lanes)


def orders():
    unique = {"compareFields": "SPECIFIED_FIELDS", "fieldsToCompare": ["/id"], "recordCountWindow": 100}
    return export(
        files("big", "lane0"),
        files("cards", "lane1"),
        files("rest", "lane2"),
        files("again", "twice"),
        selector(
            "${record:value('/total') > LIMIT + 0}", "${record:value('/kind') eq 'card'}", inputs=["once"]
        ),
        stage(
            "unique", "DeDupDProcessor", ["in"], unique | {"stageRequiredFields": ["/id"]}, ["once", "twice"]
        ),
        directory("*.csv", **CSV),
        finisher(),
        constants={"LIMIT": "100"},
    )


def test_a_record_takes_every_lane_that_matches_and_a_failing_predicate_is_an_error(tmp_path):
    land(tmp_path, "a.csv", ORDERS)
    result = imported(tmp_path, orders())
    headrace("validate", tmp_path / "manifests", "--complete", "--strict")
    rig = result.rig().run()
    assert [ids(rig, each) for each in ("big", "cards", "rest", "again")] == [
        ["1", "2"],
        ["1", "3"],
        ["4"],
        ["1"],
    ]
    assert rig.lines("big")[0] == {"id": "1", "kind": "card", "total": "150.50"}
    assert sorted(ids(rig, "bad"), key=str) == ["5", None]
    assert rig.totals.errors == 2


def test_a_job_overrides_a_parameter_and_a_second_run_reads_only_what_is_new(tmp_path):
    land(tmp_path, "a.csv", ORDERS)
    rig = imported(tmp_path, orders()).rig(parameters={"LIMIT": "200"}).run()
    land(tmp_path, "b.csv", "id,kind,total\n9,cash,900\n")
    assert sorted(ids(rig.run(), "big")) == ["2", "9"]


def test_a_finisher_that_resets_the_offset_makes_each_run_start_over(tmp_path):
    land(tmp_path, "a.csv", "7,x\n")
    document = export(
        directory("*", dataFormat="DELIMITED"), files("out", "in"), finisher(**{"config.resetOffset": True})
    )
    assert imported(tmp_path, document).rig().run().run().lines("out") == [{"0": "7", "1": "x"}] * 2


@pytest.mark.parametrize(
    ("policy", "outcome", "errors"),
    [("TO_ERROR", "Succeeded", [2]), ("DISCARD", "Succeeded", []), ("STOP_PIPELINE", "Failed", [])],
)
def test_a_precondition_follows_the_stages_setting_for_errors(tmp_path, policy, outcome, errors):
    guards = {"stageRecordPreconditions": ["${record:value('/id') < 2}"], "stageOnRecordError": policy}
    document = export(
        raw([{"id": 1}, {"id": 2}]), stage("pass", "IdentityProcessor", ["in"], guards), files("out", "pass")
    )
    rig = imported(tmp_path, document).rig()
    assert (rig.engine().outcome, ids(rig, "bad")) == (outcome, errors)
    assert ids(rig, "out") == [1] * (outcome == "Succeeded")


def test_events_have_streamsets_fields_and_folders_follow_the_template(tmp_path):
    land(tmp_path, "a.json", '{"at": 0, "land": "SE"}\n{"at": 0, "land": "SE"}')
    telling = {
        "stageRecordPreconditions": ["${record:eventType() == 'finished-file'}"],
        "stageOnRecordError": "DISCARD",
        "expressionProcessorConfigs": [
            {
                "fieldToSet": "/text",
                "expression": "${file:fileName(record:value('/filepath'))}: ${record:value('/record-count')}",
            }
        ],
    }
    template = "${OUT}/${YYYY()}-${MM()}/${record:value('/land')}"
    document = export(
        directory("*.json", dataFormat="JSON"),
        files("out", "in", dirPathTemplate=template, timeDriver="${record:value('/at')}"),
        stage("tell", "ExpressionDProcessor", ["in!"], telling),
        files("told", "tell", dataFormat="TEXT", textFieldPath="/text"),
        finisher(),
        constants={"OUT": "out"},
    )
    rig = imported(tmp_path, document).rig().run()
    assert rig.lines("out/by_time=1970-01/by_land=SE") == [{"at": 0, "land": "SE"}] * 2
    assert [each.read_text() for each in (tmp_path / "told").glob("[!._]*")] == ["a.json: 2\n"]


def test_a_tailed_file_has_two_outputs_and_a_mapper_reads_a_union(tmp_path):
    land(tmp_path, "app.log", " a \n")
    tailing = {"conf.dataFormat": "TEXT", "conf.fileInfos": [{"fileFullPath": "in/app.log"}]}
    trimming = {"operateOn": "FIELD_VALUES", "mappingExpression": "${str:trim(f:value())}"}
    document = export(
        stage("in", "FileTailDSource", [], tailing, ["lines", "about"]),
        raw([{"text": "b "}], "more"),
        stage("trim", "FieldMapperDProcessor", ["lines", "more"], trimming),
        files("out", "trim"),
        stage("away", "NullDTarget", ["about"]),
        stage(
            "done",
            "PipelineFinisherDExecutor",
            ["in!"],
            {"config.reactToEvents": True, "config.eventType": "no-more-data"},
        ),
    )
    result = imported(tmp_path, document)
    assert "follow" not in result.config("in")
    # The finisher could end the run before the second origin has been read.
    stages = [each for each in result.spec()["stages"] if each["name"] not in ("done", "done-filter")]
    rig = Rig(tmp_path, {"stages": stages}).run()
    assert sorted(each["text"] for each in rig.lines("out")) == ["a", "b"]


def test_whole_avro_files_become_parquet(tmp_path):
    (tmp_path / "in").mkdir()
    with (tmp_path / "in/a.avro").open("wb") as file:
        fastavro.writer(
            file, {"type": "record", "name": "r", "fields": [{"name": "id", "type": "long"}]}, [{"id": 1}]
        )
    document = export(
        directory("*.avro", dataFormat="WHOLE_FILE"),
        stage("convert", "WholeFileTransformerDProcessor", ["in"], {"jobConfig.jobType": "AVRO_PARQUET"}),
        files("out", "convert", dataFormat="WHOLE_FILE", fileType="WHOLE_FILE"),
        finisher(),
    )
    imported(tmp_path, document).rig().run()
    assert pyarrow.parquet.read_table(tmp_path / "out").to_pylist() == [{"id": 1}]


def test_a_fragment_takes_the_place_of_its_stub_and_brings_its_parameters(tmp_path):
    inner = selector("${record:value('/id') == F_ID}") | {"outputLanes": ["f_lane0", "f_lane1"]}
    fragment = {"fragmentInstanceId": "f", "stages": [inner]}
    fragment["configuration"] = pairs({"constants": [{"key": "F_ID", "value": "2"}]})
    stub = stage(
        "stub", "FragmentProcessor", ["in"], {"conf.fragmentInstanceId": "f"}, ["f_lane0", "f_lane1"]
    )
    ends = files("out", "f_lane0"), stage("refuse", "ToErrorDTarget", ["f_lane1"])
    rig = (
        imported(tmp_path, export(raw([{"id": 1}, {"id": 2}]), stub, *ends, fragments=[fragment])).rig().run()
    )
    assert (ids(rig, "out"), ids(rig, "bad")) == ([2], [1])


def test_a_zip_may_hold_wrapped_bare_and_fragment_exports(tmp_path):
    config = export(raw([]), files("out", "in"))["pipelineConfig"]
    old = {name: value for name, value in config.items() if name != "title"} | {"info": {"name": "Old one"}}
    part = config | {"title": "Part", "stages": [stage("pass", "IdentityProcessor", ["x"])]}
    documents = {
        "a": {"pipelineConfig": config},
        "b": old,
        "c": {"pipelineFragmentConfig": part},
        "connections": [],
    }
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, document in documents.items():
            archive.writestr(f"{name}.json", json.dumps(document))
    lines = headrace("import", "streamsets", tmp_path / "all.zip", "--out", tmp_path / "out", code=3).stdout
    for words in ("a.json: whole: orders", "b.json: whole: old-one", "connections.json: skipped"):
        assert words in lines
    assert "gap: part/open-input" in lines
    assert "gap: part/open-output" in lines
    assert not (tmp_path / "out/job-part.yaml").exists()


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        ("GroovyDProcessor", {"script": "x"}, "a Groovy script is not translated"),
        ("GeolocationDProcessor", {}, "the Geolocation Processor is not translated"),
        ("FieldTypeConverterDProcessor", {"convertBy": "BY_TYPE"}, "which fields have a type"),
        ("FieldMaskDProcessor", {"fieldMaskConfigs": [{"fields": ["/a[*]"]}]}, "name one field"),
        ("JsonParserDProcessor", {"removeCtrlChars": True}, "removeCtrlChars changes the result"),
        ("IdentityProcessor", {"stageRecordPreconditions": ["${record:attribute('mtime') > 0}"]}, "'mtime'"),
        ("IdentityProcessor", {"stageRecordPreconditions": ["${DB_PASSWORD == 'a'}"]}, "is a credential"),
    ],
)
def test_a_gap_stays_between_its_neighbours(tmp_path, kind, options, reason):
    stages = raw([]), stage("odd", kind, ["in"], options), files("out", "odd")
    result = imported(tmp_path, export(*stages, constants={"DB_PASSWORD": "hunter2"}), code=3)
    (gap,) = result.said("gaps")
    assert gap.startswith("orders/odd: ")
    assert reason in gap
    assert [each.get("inputs") for each in result.spec()["stages"][:3]] == [None, ["in"], ["odd"]]
    assert result.config("odd")["original"] == {
        "stage": kind,
        "options": {"stageOnRecordError": "TO_ERROR", **options},
    }
    assert "hunter2" not in json.dumps(result.spec())


def test_what_is_left_out_is_noted(tmp_path):
    document = export(
        directory("*", dataFormat="${FORMAT}", brandNew=True, batchSize=5),
        files("out", "in"),
        constants={"FORMAT": "JSON"},
        settings={"emailIDs": ["a@example.com"], "rateLimit": 50, "shouldRetry": False},
    )
    document["pipelineRules"] = {
        "dataRuleDefinitions": [{"label": "Too big", "enabled": True}, {"label": "Off"}]
    }
    result = imported(tmp_path, document, "--volume", "data")
    notes = "\n".join(result.said("notes"))
    for words in (
        "'Too big' are left out",
        "notifications",
        "FORMAT is fixed",
        "not carried over: conf.brandNew\n",
    ):
        assert words in notes
    reading = {"connection": "data", "path": "in/*", "format": "json", "follow": True, "rateLimit": 50}
    assert result.config("in") == reading
    assert result.spec("job-orders")["retry"] == {"limit": 0}


def test_a_blank_parameter_is_a_gap_until_it_is_given(tmp_path):
    document = export(raw([]), files("out", "in", dirPathTemplate="${OUT}"), constants={"OUT": ""})
    assert "'OUT' has no default" in imported(tmp_path, document, code=3).said("gaps")[0]
    given = imported(tmp_path, document, "--force", "--param", "OUT=x")
    assert given.spec()["parameters"] == [{"name": "OUT", "type": "string", "default": "x"}]
    refusal = headrace(
        "import", "streamsets", tmp_path / "export.json", "--coverage", "--param", "OUTT=x", code=1
    )
    assert "did you mean 'OUT'" in refusal.output


def test_a_title_in_another_script_stays_readable(tmp_path):
    result = imported(tmp_path, export(raw([{"a": "b\x85c"}]), files("out", "in"), title="注文 Orders"))
    assert "description: 注文 Orders" in (tmp_path / "manifests/pipeline-orders.yaml").read_text("utf-8")
    assert result.config("in")["records"] == [{"a": "b\x85c"}]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        yield from places(item) if isinstance(item, dict | list) else ()


@settings(max_examples=40)
@given(st.data())
def test_no_damage_to_an_export_crashes_the_import(tmp_path_factory, data):
    document = json.loads(json.dumps(orders()))
    holder, key = data.draw(st.sampled_from(list(places(document))))
    holder[key] = data.draw(st.sampled_from([None, 7, "", "${", "in", [], [7], {}, {"a": []}]))
    (path := tmp_path_factory.mktemp("damaged") / "a.json").write_text(json.dumps(document))
    (outcome,) = check(import_exports(path, {}, None))
    assert outcome.files or outcome.failure


def test_a_deduplicator_goes_by_the_clock_and_records_may_lack_its_key(tmp_path):
    land(tmp_path, "a.csv", ORDERS)
    unique = {"compareFields": "SPECIFIED_FIELDS", "fieldsToCompare": ["/coupon"], "timeWindowSecs": 60}
    stages = [
        directory("*.csv", **CSV),
        stage("unique", "DeDupDProcessor", ["in"], unique, ["once", "twice"]),
        files("first", "once"),
        files("again", "twice"),
    ]
    assert ids(imported(tmp_path, export(*stages, finisher())).rig().run(), "first") == ["1"]
