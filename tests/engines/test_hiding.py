"""A mask or a drop that has lost its field stops the run, and the edit that it names settles that."""

import hashlib
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from headrace.api.plan import Lane
from headrace.engines.standard.tail import hidden_fields
from headrace.plugin.tables import TableInfo, with_table
from tests.support.engine import Rig, transform
from tests.support.servers import free_port, listens

MASK = "{type: mask, config: {fields: [{name: email, method: Hidden}]}}"
DROP = "{type: select, config: {drop: [email]}}"
PATH = "{type: mask, config: {fields: [{name: user, paths: [email], method: Hidden}]}}"
REFUSED = "MaskMatchesNothing"


class Site:
    def __init__(self, folder, *stages, reading=None):
        self.folder, self.reading = folder, reading or {}
        self.rig = Rig(folder, {})
        self.use(*stages)

    def use(self, *stages):
        wired = [{"name": "in", "type": "files.read", "config": {"path": "in", **self.reading}}]
        for index, stage in enumerate(map(yaml.safe_load, stages)):
            wired.append({"name": f"s{index}", "inputs": [wired[-1]["name"]], **stage})
        has_source = not any(each["type"] in ("aggregate", "join") for each in wired)
        out = {"path": "out/data", "includeMetadata": ["_hr_source"] * has_source}
        for name, lane, config in (
            ("out", wired[-1]["name"], out),
            ("rejects", "*.errors", {"path": "out/rejects"}),
            ("diary", "in.events", {"path": "out/events"}),
        ):
            wired.append({"name": name, "type": "files.write", "inputs": [lane], "config": config})
        self.rig.pipeline = {"stages": wired}

    def put(self, name, *content):
        (file := self.folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(content), file)
        else:
            file.write_text("".join((x if isinstance(x, str) else json.dumps(x)) + "\n" for x in content))
        return self

    def run(self):
        """The reason of its failure, if any. No run may show the secret."""
        self.rig.arrange(new_run=True)
        self.report = self.rig.engine()
        written = [file.read_text() for file in (self.folder / "out").rglob("*") if file.is_file()]
        assert "SECRET" not in f"{written} {self.report}"
        return self.report.reason

    def rows(self, folder="data"):
        return self.rig.lines(f"out/{folder}")


OLD, NEW = {"id": 1, "email": "SECRET"}, {"id": 2, "E-Mail": "SECRET"}
RENAMES = {
    "csv": ("csv", ["id,email", "1,SECRET"], ["id,E-Mail", "2,SECRET"]),
    "no header": ("csv", ["id,email", "1,SECRET"], ["2,SECRET", "3,SECRET"]),
    "json": ("jsonl", [OLD], [NEW]),
    "amid json": ("jsonl", [OLD], [OLD, NEW, OLD]),
    "parquet": ("parquet", [OLD], [NEW]),
}


@pytest.mark.parametrize("stage", [MASK, DROP])
@pytest.mark.parametrize("kind", RENAMES)
def test_a_renamed_field_is_refused_on_each_try(tmp_path, kind, stage):
    suffix, first, second = RENAMES[kind]
    site = Site(tmp_path, stage).put(f"a.{suffix}", *first)
    assert site.run() is None
    site.put(f"b.{suffix}", *second)
    assert [site.run(), site.run()] == [REFUSED] * 2
    assert len(site.rows()) == 1
    assert ("'E-Mail'" in site.report.message) == (kind != "no header")


def test_the_named_edit_settles_a_rename_within_the_first_run(tmp_path):
    site = Site(tmp_path, MASK).put("a.jsonl", OLD, NEW)
    assert site.run() == REFUSED
    fields = [{"name": "email", "method": "Hidden"}, {"name": "E-Mail", "method": "Hidden", "optional": True}]
    site.use(json.dumps({"type": "mask", "config": {"fields": fields}}))
    assert site.run() is None
    assert [row["id"] for row in site.rows()] == [1, 2]


def test_to_declare_a_harmless_field_settles_it_and_keeps_the_watch(tmp_path):
    site = Site(tmp_path, MASK).put("a.jsonl", OLD, {"id": 2, "note": "x"})
    assert site.run() == REFUSED
    assert "declare it in columnTypes of 'in'" in site.report.message
    site.reading = {"columnTypes": [{"name": "note", "type": "VARCHAR"}]}
    site.use(MASK)
    assert (site.run(), len(site.rows())) == (None, 2)
    assert site.put("b.jsonl", NEW).run() == REFUSED


def optional(stage):
    return stage.replace("Hidden", "Hidden, optional: true").replace("[email]}", "[email], optional: true}")


def records(suffix, *rows):
    lines = (",".join(str(value or "") for value in row.values()) for row in rows)
    return [",".join(rows[0]), *lines] if suffix == "csv" else rows


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("empty", [None, ""])
@pytest.mark.parametrize("new", [{"email_address": "SECRET" * 9}, {"reach": "SECRETS"}])
def test_a_rename_that_leaves_the_old_field_empty_is_refused(tmp_path, suffix, empty, new):
    site = Site(tmp_path, MASK).put(f"a.{suffix}", *records(suffix, OLD))
    assert site.run() is None
    assert site.put(f"b.{suffix}", *records(suffix, {"id": 2, "email": empty} | new)).run() == REFUSED
    assert "set optional" not in site.report.message


@pytest.mark.parametrize("kind", RENAMES)
@pytest.mark.parametrize("stage", [optional(MASK), optional(DROP), "declared"])
def test_neither_optional_nor_declared_types_let_a_rename_through(tmp_path, kind, stage):
    suffix, first, second = RENAMES[kind]
    types = {"columnTypes": [{"name": "id", "type": "INTEGER"}, {"name": "email", "type": "VARCHAR"}]}
    site = Site(tmp_path, MASK, reading=types) if stage == "declared" else Site(tmp_path, stage)
    assert site.put(f"a.{suffix}", *first).run() is None
    assert site.put(f"b.{suffix}", *second).run() == REFUSED
    assert ("'E-Mail'" in site.report.message) == (kind != "no header")


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_to_declare_the_new_name_does_not_publish_it_but_its_token_does(tmp_path, kind):
    suffix, first, second = RENAMES[kind]
    site = Site(tmp_path, MASK, reading={"columnTypes": [{"name": "E-Mail", "type": "VARCHAR"}]})
    assert site.put(f"a.{suffix}", *first).run() is None
    assert site.put(f"b.{suffix}", *second).run() == REFUSED
    assert "columnTypes" not in site.report.message
    site.rig.job = {"discardOffsets": re.findall(r"add '(\S+)'", site.report.message)}
    assert len(site.rig.run().lines("out/data")) == 2


def test_an_optional_column_that_gives_way_to_any_other_is_refused(tmp_path):
    site = Site(tmp_path, optional(MASK)).put("a.csv", "id,email", "1,a@example.com")
    assert site.put("b.csv", "id,total,paid", "2,19,true").run() is None
    assert site.put("c.csv", "id,reach", "3,SECRET").run() == REFUSED


def test_a_sparse_field_is_missed_only_for_one_that_is_like_it(tmp_path):
    site = Site(tmp_path, MASK).put("a.jsonl", {"id": 1, "email": "SECRET@example.com"}, {"id": 2})
    assert site.run() is None
    assert site.put("b.jsonl", {"id": 3, "coupon": "SPRING", "email_sent": False}).run() is None
    assert site.put("c.jsonl", {"id": 4, "reach": "SECRET@example.org"}).run() == REFUSED


def test_optional_settles_it_where_the_message_says_so(tmp_path):
    site = Site(tmp_path, MASK).put("a.jsonl", OLD)
    assert site.run() is None
    assert site.put("b.jsonl", {"id": 2, "total": 19}).run() == REFUSED
    assert "set optional: true" in site.report.message
    site.use(optional(MASK))
    assert (site.run(), len(site.rows())) == (None, 2)


def test_new_fields_pass_once_both_names_are_hidden(tmp_path):
    site = Site(tmp_path, DROP.replace("[email]", "[email, E-Mail], optional: true"))
    site.put("a.csv", "id,email", "1,SECRET").put("b.csv", "id,E-Mail", "2,SECRET")
    assert site.put("c.csv", "id,E-Mail,total", "3,SECRET,19").run() is None


@pytest.mark.parametrize("wrap", [lambda user: user, json.dumps])
def test_a_token_settles_a_harmless_field_that_cannot_be_declared(tmp_path, wrap):
    site = Site(tmp_path, PATH).put("a.jsonl", {"user": wrap(OLD)})
    assert site.run() is None
    assert site.put("b.jsonl", {"user": wrap({"email": "", "email_status": "none"})}).run() == REFUSED
    site.rig.job = {"discardOffsets": re.findall(r"add '(\S+)'", site.report.message)}
    assert (site.run(), len(site.rows())) == (None, 2)


def test_a_misspelt_mask_that_no_record_has_reached_leaves_error_records_empty(tmp_path):
    site = Site(tmp_path, TYPED, "{type: dedupe, config: {keys: [id]}}", masking("emial"))
    assert site.put("a.jsonl", OLD | {"qty": "bad"}, OLD | {"qty": "1"}).run() == REFUSED
    (tmp_path / "in/a.jsonl").unlink()
    site.put("b.jsonl", OLD | {"qty": "bad"}).run()
    assert [error["record"] for error in site.rows("rejects")] == [{}]


def test_a_misspelt_mask_leaves_even_names_out_as_they_may_be_values(tmp_path):
    site = Site(tmp_path, TYPED, "{type: dedupe, config: {keys: [id]}}", masking("emial"))
    site.put("a.csv", "id,qty,SECRET", "1,bad,x").run()
    assert [error["metadata"]["redacted"] for error in site.rows("rejects")] == [["*"]]


def test_a_misspelt_mask_that_no_record_has_reached_conceals_every_folder(tmp_path):
    site = Site(tmp_path, TYPED, "{type: dedupe, config: {keys: [qty]}}", masking("emial"))
    site.put("email=SECRET/a.jsonl", {"qty": "1"}, "{")
    site.rig.pipeline["stages"][0]["onError"] = "Fail"
    assert site.run() == "BadRecord"
    assert "email=***/a.jsonl" in site.report.message


def test_a_mask_that_is_added_after_the_rename_is_refused(tmp_path):
    site = Site(tmp_path).put("a.csv", "id,email", "1,x").put("b.csv", "id,E-Mail", "2,y")
    site.run()
    site.use(MASK)
    assert site.put("c.csv", "id,E-Mail", "3,SECRET").run() == REFUSED


def masking(name):
    return MASK.replace("email", name)


@pytest.mark.parametrize(
    "stages",
    [
        ["{type: compute, config: {fields: [{name: email, expr: \"coalesce(email, '')\"}]}}", MASK],
        ["{type: select, config: {rename: [{from: email, to: who}]}}", masking("who")],
        ["{type: select, config: {renameAll: 'reverse(name)'}}", masking("liame")],
        ["{type: dedupe, config: {keys: [id]}}", MASK],
        ["{type: sql, config: {query: 'SELECT *, 1 AS one FROM \"in\"'}}", MASK],
        ['{type: python, config: {code: "def transform(record, emit):\\n    emit(record)"}}', MASK],
        ["{type: filter, requiredFields: [email], config: {where: 'true'}}", MASK],
    ],
)
def test_no_stage_in_between_hides_a_rename(tmp_path, stages):
    site = Site(tmp_path, *stages).put("a.jsonl", OLD)
    assert site.run() is None
    assert site.put("b.jsonl", NEW).run() == REFUSED


@pytest.mark.parametrize(
    ("stages", "wrap"),
    [
        ([PATH], lambda user: user),
        ([PATH], json.dumps),
        (["{type: flatten}", masking("user_email")], lambda user: user),
        (["{type: explode, config: {field: user}}", PATH], lambda user: [user]),
        ([PATH.replace("[email]", "['*/email']")], lambda user: [user]),
        ([PATH.replace("[email]", "['to/*/email']")], lambda user: json.dumps({"to": [user]})),
        ([PATH.replace("Hidden", "Hidden, optional: true")], lambda user: user),
        ([PATH.replace("Hidden", "Hidden, optional: true")], json.dumps),
    ],
)
def test_a_renamed_member_is_refused(tmp_path, stages, wrap):
    site = Site(tmp_path, *stages).put("a.jsonl", {"user": wrap(OLD)})
    assert site.run() is None
    later = ({"id": 3}, {"email": None, "phone": "1"}, OLD | {"age": 3})
    assert site.put("b.jsonl", *({"user": wrap(each)} for each in later), {"user": None}).run() is None
    assert site.put("c.jsonl", {"user": wrap(OLD)}, {"user": wrap(NEW)}).run() == REFUSED


@pytest.mark.parametrize(
    ("suffix", "second"),
    [
        ("csv", ["id,email,note", "2,SECRET,x"]),
        ("csv", ["id,email,note", "2,,x"]),
        ("csv", ["id", "2"]),
        ("jsonl", [{"id": 2}]),
        ("jsonl", ["", "{broken", OLD, {"id": 2, "email": None, "note": "x"}]),
        ("jsonl", [{"id": 2, "note": "x"}, OLD | {"note": "y"}]),
    ],
)
def test_a_field_may_come_and_a_field_may_go(tmp_path, suffix, second):
    site = Site(tmp_path, MASK).put(f"a.{suffix}", *RENAMES[suffix.removesuffix("l")][1])
    assert site.run() is None
    assert site.put(f"b.{suffix}", *second).run() is None
    assert 2 in [row["id"] for row in site.rows()]
    assert not any("_hr_line" in row for row in site.rows())


@pytest.mark.parametrize(
    "stages",
    [
        ["{type: filter, config: {where: \"kind = 'signup'\"}}", MASK],
        [MASK.replace("Hidden", "Hidden, when: kind = 'signup'")],
    ],
)
def test_records_that_the_mask_is_not_meant_for_may_differ(tmp_path, stages):
    site = Site(tmp_path, *stages).put("a.jsonl", OLD | {"kind": "signup"}, {"kind": "click", "url": "/"})
    assert site.run() is None


def test_a_renamed_column_is_refused_behind_a_stage_that_fills_it_in(tmp_path):
    batches = [with_table(pa.Table.from_pylist([each]), TableInfo(name="public.a")) for each in (OLD, NEW)]
    lowered = "{type: compute, config: {fields: [{name: email, expr: lower(email)}]}}"
    result = transform(tmp_path, batches, lowered, MASK)
    assert (result.report.reason, "SECRET" in str(result.out)) == (REFUSED, False)


@pytest.mark.parametrize("stage", [MASK, DROP])
def test_a_repeated_header_is_hidden_and_a_numbered_one_is_not(tmp_path, stage):
    site = Site(tmp_path, stage).put("a.csv", "id,email,email,email_2,EMAIL", "1,SECRET,SECRET,kept,SECRET")
    assert site.run() is None
    assert site.rows()[0]["email_2"] == "kept"


@pytest.mark.parametrize("header", ["email,name", "E-Mail,name", "Mail,Who"])
@pytest.mark.parametrize("first", ["Al,SECRET@example.com", "1,SECRET"])
@pytest.mark.parametrize("is_appended", [False, True])
def test_a_second_header_does_not_move_the_value_to_another_column(tmp_path, header, first, is_appended):
    second = ",".join(reversed(first.split(",")))
    site = Site(tmp_path, MASK).put("a.csv", "name,email", first)
    assert not is_appended or site.run() is None
    site.put("a.csv", "name,email", first, header, second).run()
    assert "second header" in f"{site.report.message} {site.rows('rejects')}"


def test_a_row_of_words_under_a_mask_is_no_header(tmp_path):
    site = Site(tmp_path, MASK).put("a.csv", "via,email", "post,SECRET@a", "email,none", "post,SECRET@b")
    assert (site.run(), len(site.rows())) == (None, 3)


def test_a_repeat_that_a_rename_leaves_behind_is_refused(tmp_path):
    site = Site(tmp_path, "{type: select, config: {rename: [{from: email, to: who}]}}", masking("who"))
    assert site.put("a.csv", "id,email,email", "1,SECRET,SECRET").run() == REFUSED
    assert "'email_2'" in site.report.message


def test_a_repeat_that_is_declared_and_renamed_is_published(tmp_path):
    renamed = "{type: select, config: {rename: [{from: email_2, to: opted_in}]}}"
    site = Site(tmp_path, renamed, MASK, reading={"columnTypes": [{"name": "email_2", "type": "VARCHAR"}]})
    assert site.put("a.csv", "id,email,email", "1,SECRET,yes").run() is None
    assert site.rows()[0]["opted_in"] == "yes"


def test_a_path_matches_each_case_and_repeat_or_the_record_fails(tmp_path):
    texts = [
        '{"A":{"Email":"SECRET","EMAIL":"SECRET"},"a":{"email":"SECRET","email":"SECRET"}}',
        '{"a":{"email":"SECRET"},"a":{"email":"SECRET"}}',
    ]
    site = Site(tmp_path, PATH.replace("[email]", "[a/eMail]")).put("a.jsonl", *({"user": x} for x in texts))
    assert site.run() is None
    assert site.rows()[0]["user"] == '{"A":{"Email":"hidden","EMAIL":"hidden"},"a":{"email":"hidden"}}'
    assert [error["code"] for error in site.rows("rejects")] == ["MaskFailed"]


@pytest.mark.parametrize(
    ("stage", "excused"),
    [
        (PATH.replace("email", "emial"), PATH.replace("email]", "emial], optional: true")),
        (DROP.replace("email", "emial"), DROP.replace("email]", "emial], optional: true")),
    ],
)
def test_what_matches_nothing_fails_unless_it_is_optional(tmp_path, stage, excused):
    site = Site(tmp_path, stage).put("a.jsonl", {"user": {"email": "x"}})
    assert site.run() == REFUSED
    site.use(excused)
    assert (site.run(), len(site.rows())) == (None, 1)


def tables(**columns):
    return [
        with_table(pa.table({column: ["clear"]}), TableInfo(name=f"public.{name}"))
        for name, column in columns.items()
    ]


@pytest.mark.parametrize("stage", [DROP, MASK.replace("Hidden", "Hidden, optional: true")])
def test_some_tables_may_lack_the_field_but_not_all(tmp_path, stage):
    assert transform(tmp_path, tables(a="id", b="email", c="id"), stage).report.reason is None
    assert transform(tmp_path, tables(a="id", b="mail"), stage).report.reason == REFUSED


@pytest.mark.parametrize("stage", [MASK, DROP])
def test_the_first_row_of_a_file_without_a_header_is_not_quoted(tmp_path, stage, capsys):
    site = Site(tmp_path, stage).put("a.csv", "a@email.de,+49 170 5550", "b@email.de,+49 170 5551")
    assert site.run() == REFUSED
    said = f"{site.report} {capsys.readouterr()}"
    assert ("@" in said, "170 555" in said) == (False, False)


def test_a_key_that_changes_between_messages_is_refused(tmp_path):
    site = Site(tmp_path, MASK)
    options = {"port": (port := free_port()), "anonymous": True}
    site.rig.pipeline["stages"][0] |= {"type": "socket.read", "config": options}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(site.rig.engine, stop=(stop := threading.Event()))
        try:
            listens(port)
            with socket.create_connection(("127.0.0.1", port)) as sender:
                sender.sendall("".join(f"{json.dumps(each)}\n" for each in (OLD, NEW)).encode())
            assert running.result(timeout=120).reason == REFUSED
        finally:
            stop.set()
    assert "SECRET" not in str(site.rows())


def test_tail_hides_the_field_on_a_lane_that_nothing_reads(tmp_path):
    plan = Site(tmp_path, "{type: dedupe, config: {keys: [id]}}", DROP).rig.grant().plan
    assert hidden_fields(plan, Lane("s0", "duplicates")) == ["email"]
    assert hidden_fields(plan, Lane("s1")) == []


def test_a_field_that_the_origin_computes_is_not_missing(tmp_path):
    site = Site(tmp_path, MASK)
    options = {"count": 2, "fields": [{"name": "email", "expr": "'SECRET'"}]}
    site.rig.pipeline["stages"][0] |= {"type": "generate", "config": options}
    del site.rig.pipeline["stages"][2]["config"]["includeMetadata"]
    assert (site.run(), len(site.rows())) == (None, 2)


def test_a_table_may_be_a_pattern(tmp_path):
    stage = MASK.replace("Hidden", "Hidden, table: 'PUBLIC.user*'")
    result = transform(tmp_path, tables(users="email", user_log="email", staff="email"), stage)
    assert [row["email"] for row in result.out] == ["hidden", "hidden", "clear"]


def test_optional_excuses_no_misspelt_table_that_leaves_the_field_in_clear(tmp_path):
    stage = MASK.replace("Hidden", "Hidden, table: public.user, optional: true")
    assert transform(tmp_path, tables(users="email"), stage).report.reason == REFUSED
    assert transform(tmp_path, tables(orders="id"), stage).report.reason is None


# Error records.

TYPED = "{type: convert, config: {fields: [{name: qty, type: INTEGER}]}}"
COPY = "{type: compute, config: {fields: [{name: email, expr: u.mail}]}}"
COPY_IN_CODE = (
    "{type: python, config: {code: \"def transform(r, emit):\\n    emit(r | {'spare': r['email']})\"}}"
)


@pytest.mark.parametrize(
    ("record", "stages"),
    [
        (OLD, [TYPED, DROP]),
        (
            {"u": {"mail": "SECRET"}},
            [COPY, "{type: flatten}", TYPED, "{type: select, config: {keep: [qty, email]}}", MASK],
        ),
        (OLD, ["{type: select, config: {renameAll: upper(name)}}", TYPED, MASK]),
        (OLD, [COPY_IN_CODE, TYPED, MASK, "{type: select, config: {keep: [qty, email]}}"]),
        (OLD, ["{type: sql, config: {query: 'SELECT *, email AS spare FROM \"in\"'}}", TYPED, MASK]),
        (
            OLD,
            [
                "{type: aggregate, config: {groupBy: [email, qty], fields: [{name: low, expr: min(email)}]}}",
                TYPED,
                MASK,
            ],
        ),
    ],
)
def test_an_error_record_keeps_only_what_is_proved_harmless(tmp_path, record, stages):
    site = Site(tmp_path, *stages, reading={"read": "New"}).put("a.jsonl", record | {"qty": "bad"})
    assert site.run() is None
    (error,) = site.rows("rejects")
    assert {name.lower(): value for name, value in error["record"].items()}["qty"] == "bad"


def test_the_errors_of_another_branch_leave_the_field_out(tmp_path):
    site = Site(tmp_path, "{type: dedupe, config: {keys: [id]}}", MASK).put(
        "a.jsonl", *[OLD | {"qty": "x"}] * 2
    )
    site.rig.pipeline["stages"] += [
        {"name": "typed", "inputs": ["s0.duplicates"], **yaml.safe_load(TYPED)},
        {"name": "gone", "type": "discard", "inputs": ["typed"]},
    ]
    assert site.run() is None
    assert [error["record"] for error in site.rows("rejects")] == [{"id": 1, "qty": "x"}]


def test_the_errors_before_a_join_leave_out_the_key_that_equals_a_masked_one(tmp_path):
    join = "{type: join, inputs: [s0, users], config: {inputs: [{name: users, keys: [email]}, {name: s0, keys: [mail]}], fields: [{name: email, input: users}, {name: qty, input: s0}]}}"  # noqa: E501
    # A required `email` might be misspelt until `users` has been read, and till then errors keep no field.
    site = Site(
        tmp_path, TYPED, join, MASK.replace("Hidden", "Hidden, optional: true"), reading={"read": "New"}
    )
    site.rig.pipeline["stages"].append({"name": "users", "type": "inline", "config": {"records": [OLD]}})
    assert site.put("a.jsonl", {"mail": "SECRET", "qty": "bad"}, {"mail": "SECRET", "qty": "1"}).run() is None
    assert [error["record"] for error in site.rows("rejects")] == [{"qty": "bad"}]


@pytest.mark.parametrize("on_error", ["Route", "Fail"])
def test_the_name_of_a_folder_does_not_give_the_value_away(tmp_path, on_error, capsys):
    site = Site(tmp_path, TYPED.replace("config", f"onError: {on_error}, config"), MASK)
    site.put("day=1/email=SECRET/a.jsonl", {"qty": "1"}, {"qty": "bad"}, "{").put("email=SECRET/empty.jsonl")
    site.run()
    said = f"{site.report.message} {site.rows('rejects')}"
    assert "in/day=1/email=***/a.jsonl" in said
    assert "SECRET" not in str(capsys.readouterr())


def test_the_name_of_a_file_is_left_out_if_the_field_is_made_of_it(tmp_path):
    named = "{type: compute, config: {fields: [{name: email, expr: parse_filename(_hr_source)}]}}"
    site = Site(tmp_path, TYPED, named, MASK).put("SECRET.jsonl", {"qty": "1"}, {"qty": "bad"}, "{")
    assert (site.run(), len(site.rows()), len(site.rows("rejects"))) == (None, 1, 2)


def test_an_event_time_that_is_masked_is_left_out_of_the_metadata(tmp_path):
    site = Site(tmp_path, TYPED, masking("born"), reading={"eventTime": {"field": "born"}})
    site.put("a.jsonl", {"born": "1984-05-06T00:00:00Z", "qty": "bad"}).run()
    (error,) = site.rows("rejects")
    assert "1984-05" not in str(error)


def hiding(*fields):
    entries = [{"method": "Hidden"} | each for each in fields]
    return json.dumps({"type": "mask", "config": {"fields": entries}})


def agree(site):
    site.rig.job = {"discardOffsets": re.findall(r"add '(\S+)'", site.report.message)}
    return site.rig.run().lines("out/data")


JOINS = {
    "users_email": "{type: join, inputs: [in, users], config: {inputs: [{name: in, keys: [id]}, {name: users, keys: [id]}]}}",  # noqa: E501
    "email_1": "{type: sql, inputs: [in, users], config: {query: 'SELECT * FROM \"in\" JOIN users USING (id)'}}",  # noqa: E501
}


def joined(site, *stages):
    site.use(*stages)
    site.rig.pipeline["stages"].append({"name": "users", "type": "inline", "config": {"records": [OLD]}})
    next(each for each in site.rig.pipeline["stages"] if each["name"] == "out")["config"] = {
        "path": "out/data"
    }
    return site


@pytest.mark.parametrize("name", JOINS)
@pytest.mark.parametrize("stage", [MASK, DROP])
def test_the_name_that_a_join_gives_to_a_second_field_must_be_hidden_too(tmp_path, name, stage):
    site = Site(tmp_path, reading={"read": "New"}).put("a.jsonl", OLD)
    assert joined(site, JOINS[name], stage).run() == REFUSED
    assert f"'{name}'" in site.report.message
    assert joined(site, JOINS[name], stage, hiding({"name": name})).run() is None
    assert site.rows()[0][name] == "hidden"


@pytest.mark.parametrize("name", JOINS)
def test_a_second_field_that_is_not_published_needs_no_mask(tmp_path, name):
    site = Site(tmp_path, reading={"read": "New"}).put("a.jsonl", OLD)
    assert joined(site, JOINS[name], MASK, "{type: select, config: {keep: [id, email]}}").run() is None
    assert site.rows() == [{"id": 1, "email": "hidden"}]


@pytest.mark.parametrize("stage", [optional(MASK), optional(DROP)])
@pytest.mark.parametrize("name", ["E-Mail", "mail"])
def test_optional_excuses_no_other_spelling(tmp_path, stage, name):
    site = Site(tmp_path, stage).put("a.csv", f"id,{name},email_status", "1,SECRET,sent")
    assert site.run() == REFUSED
    site.use(stage, hiding({"name": name, "optional": True}))
    assert (site.run(), site.rows()[0]["email_status"]) == (None, "sent")


@pytest.mark.parametrize("stage", [MASK, DROP, optional(MASK), optional(DROP)])
def test_a_member_that_is_named_like_a_field_is_refused_with_its_path(tmp_path, stage):
    site = Site(tmp_path, stage.replace("email", "user.email")).put("a.jsonl", {"user": OLD})
    assert site.run() == REFUSED
    assert "{name: user, paths: [email]" in site.report.message


def test_the_named_edit_settles_a_move_into_a_struct(tmp_path):
    site = Site(tmp_path, MASK).put("a.jsonl", OLD | {"user": {"id": 1}}, {"user": OLD})
    assert site.run() == REFUSED
    entry = yaml.safe_load(re.search(r"\{.*\}", site.report.message)[0])
    site.use(hiding({"name": "email"}, entry | {"optional": True}))
    assert (site.run(), len(site.rows())) == (None, 2)


def test_a_member_and_a_dotted_key_may_take_turns_if_both_are_masked(tmp_path):
    both = hiding({"name": "user", "paths": ["email"]}, {"name": "user.email", "optional": True})
    site = Site(tmp_path, both).put("a.jsonl", {"user": {"email": "SECRET"}})
    assert site.run() is None
    assert site.put("b.jsonl", {"user": {"email": "SECRET"}}, {"user.email": "SECRET"}).run() is None
    assert len(site.rows()) == 3


def test_a_struct_that_becomes_text_does_not_carry_its_member_past_flatten(tmp_path):
    flat = {"name": "user_email", "optional": True}
    site = Site(tmp_path, "{type: flatten}", hiding(flat)).put("a.parquet", {"user": OLD})
    assert site.run() is None
    assert site.put("b.parquet", {"user": {"email": {"value": "SECRET"}}}).run() == REFUSED
    site.use("{type: flatten}", hiding(flat, {"name": "user", "optional": True}))
    assert (site.run(), len(site.rows())) == (None, 2)


@pytest.mark.parametrize("stage", [DROP, optional(DROP)])
def test_a_rename_in_the_rows_of_a_lookup_is_refused(tmp_path, stage):
    lookup = "{type: lookup, config: {records: [{id: 1, tier: a, email: SECRET}], keys: [{field: id}]}}"
    site = Site(tmp_path, lookup, stage).put("a.jsonl", {"id": 1})
    assert site.run() is None
    site.use(lookup.replace("email", "reach"), stage)
    assert site.put("b.jsonl", {"id": 1}).run() == REFUSED
    assert "'reach'" in site.report.message


def test_a_rename_in_one_item_of_a_list_is_refused(tmp_path):
    site = Site(tmp_path, PATH.replace("[email]", "['*/email']"))
    assert site.put("a.jsonl", {"user": [{"email": "SECRET@a"}, {"kind": "post"}]}).run() is None
    assert site.put("b.jsonl", {"user": [{"email": "SECRET@a"}, {"mail": "SECRET@b"}]}).run() == REFUSED


@pytest.mark.parametrize(
    "later",
    [["id,email,city", "2,Rome,SECRET@b"], ["id,email,city,reach", "2,N/A,Rome,SECRET@b"]],
    ids=["shifted", "placeholder"],
)
def test_addresses_that_move_to_another_column_are_refused(tmp_path, later):
    site = Site(tmp_path, MASK).put("a.csv", "id,email,city", "1,SECRET@a,Oslo")
    assert site.run() is None
    assert [site.put("b.csv", *later).run(), site.run()] == [REFUSED] * 2
    assert len(agree(site)) == 2


def test_a_column_that_has_addresses_of_its_own_is_no_move(tmp_path):
    site = Site(tmp_path, MASK).put("a.csv", "id,email,agent", "1,SECRET@a,help@shop")
    assert site.run() is None
    assert site.put("b.csv", "id,email,agent", "2,,help@shop").run() is None
    assert len(site.rows()) == 2


@pytest.mark.parametrize("number", ["+1 (202) 555-0101", "4111 1111 1111 1111"])
@pytest.mark.parametrize("later", ["id,email,city 2,Rome,#", "id,email,city,reach 2,N/A,Rome,#"])
def test_long_numbers_that_move_to_another_column_are_refused(tmp_path, number, later):
    site = Site(tmp_path, MASK).put("a.csv", "id,email,city", f"1,{number},Oslo")
    assert site.run() is None
    site.put("b.csv", *(line.replace("#", number) for line in later.split()))
    assert [site.run(), site.run(), len(site.rows())] == [REFUSED, REFUSED, 1]
    assert len(agree(site)) == 2


def test_a_column_that_has_long_numbers_of_its_own_is_no_move(tmp_path):
    site = Site(tmp_path, MASK).put("a.csv", "id,email,invoice", "1,+1-202-555-0101,2026-000-0001")
    assert site.run() is None
    assert (site.put("b.csv", "id,email,invoice", "2,N/A,2026-000-0002").run(), len(site.rows())) == (None, 2)


def test_a_stray_delimiter_does_not_push_the_value_into_an_empty_column(tmp_path):
    site = Site(tmp_path, MASK).put("a.csv", "street,email,note", "Main,SECRET,", "Main, Apt 4,SECRET,")
    site.put("b.csv", "street,email,note", "Main,SECRET,,", "", "High,SECRET,,")
    assert (site.run(), len(site.rows()), len(site.rows("rejects"))) == (None, 3, 1)


@pytest.mark.parametrize(("hidden", "reason"), [("1971-03-11", REFUSED), ("+1-202-555-0101", None)])
@pytest.mark.parametrize("new", ["1972-04-12", "1972-04-12T00:00:00Z", "12/04/1972"])
def test_a_date_in_any_spelling_is_like_a_date_and_unlike_a_phone_number(tmp_path, hidden, reason, new):
    site = Site(tmp_path, MASK).put("a.jsonl", {"id": 1, "email": hidden}, {"id": 2})
    assert site.run() is None
    assert site.put("b.jsonl", {"id": 3, "day": new}).run() == reason


@pytest.mark.parametrize("stage", [MASK, DROP])
def test_an_error_does_not_quote_the_keys_of_a_hidden_object(tmp_path, stage):
    site = Site(tmp_path, stage).put("a.jsonl", {"id": 1, "email": {"SECRET": 1}})
    assert site.run() is None
    assert site.put("b.jsonl", {"id": 2, "email": {"SECRET": "none"}}).run() is None
    assert "'email.*'" in site.rows("rejects")[0]["message"]


@pytest.mark.parametrize(
    ("kind", "earlier", "later", "reason"),
    [
        ("jsonl", [{"id": 1, "email": "a@b"}], [{"id": 2, "email_address": "SECRET"}], REFUSED),
        ("jsonl", [{"id": 1, "email": "a@b"}], [{"id": 2, "contact": "SECRET@b"}], REFUSED),
        ("csv", ["id,email", "1,a@b"], ["id,E-Mail", "2,SECRET"], REFUSED),
        ("parquet", [{"id": 1, "email": "a@b"}], [NEW], REFUSED),
        ("jsonl", [{"id": 1, "email": "a@b"}], [{"id": 2, "city": "Oslo"}], None),
        ("csv", ["id,email", "1,a@b"], ["id,email,email_status", "2,,none"], None),
    ],
)
def test_an_optional_field_that_had_values_only_before_it_was_watched_is_missed_too(
    tmp_path, kind, earlier, later, reason
):
    site = Site(tmp_path).put(f"a.{kind}", *earlier)
    assert not site.run()
    site.use("{type: mask, config: {fields: [{name: email, method: Hidden, optional: true}]}}")
    assert (site.put(f"b.{kind}", *later).run() or None) == reason
    assert len(site.rows()) == (1 if reason else 2)


@pytest.mark.parametrize(
    ("element", "hidden", "other"),
    [
        ('<r><id>1</id><name kind="x">SECRET</name></r>', "name", "name_#text"),
        ("<r><id>1</id><name>SECRET</name></r>", "name_#text", "name"),
        ('<name kind="x">SECRET</name>', "name", "#text"),
        ("<name>SECRET</name>", "#text", "name"),
    ],
)
def test_an_xml_element_is_hidden_with_attributes_and_without(tmp_path, element, hidden, other):
    def stages(*names):
        fields = [{"name": name, "method": "Hidden", "optional": True} for name in names]
        return "{type: flatten}", json.dumps({"type": "mask", "config": {"fields": fields}})

    site = Site(tmp_path, *stages(hidden)).put("a.xml", f"<all>{element * 2}</all>")
    assert site.run() == REFUSED
    assert f"'{other}' has the text of the same XML element" in site.report.message
    site.use(*stages(hidden, other))
    assert site.run() is None
    assert [row[other] for row in site.rows()] == ["hidden"] * 2


@pytest.mark.parametrize(
    "stages",
    [
        ["{type: compute, config: {fields: [{name: file, expr: _hr_source || ''}]}}", MASK],
        [DROP, "{type: compute, config: {fields: [{name: file, expr: _hr_source}]}}"],
        [MASK, "{type: sql, config: {query: 'SELECT n, _hr_source AS file FROM s0'}}"],
        [
            "{type: select, config: {rename: [{from: email, to: e}]}}",
            "{type: compute, config: {fields: [{name: file, expr: _hr_source}]}}",
            "{type: select, config: {drop: [e]}}",
        ],
        [
            "{type: parse, config: {field: _hr_source, format: regex, pattern: '(?P<file>.*)', "
            "columns: [{name: file}], keep: true}}",
            MASK,
        ],
        [
            MASK,
            "{type: sql, config: {query: 'SELECT _hr_source AS file, count(*) AS n FROM s0 GROUP BY ALL'}}",
        ],
        [MASK, "{type: select, config: {keep: [n, _hr_source], rename: [{from: _hr_source, to: file}]}}"],
    ],
)
def test_a_field_that_is_made_from_the_source_lacks_a_hidden_folder_value(tmp_path, stages):
    site = Site(tmp_path, *stages).put("day=1/email=SECRET/a.jsonl", {"n": 1})
    site.rig.pipeline["stages"][-3]["config"]["includeMetadata"] = []
    assert site.run() is None
    assert site.rig.lines("out/data")[0]["file"].endswith("day=1/email=***/a.jsonl")


def test_conditions_and_fields_that_are_masked_in_turn_see_the_real_source(tmp_path):
    only = "{type: filter, config: {where: \"_hr_source LIKE '%SECRET1%'\"}}"
    fields = "[{name: key, expr: 'right(_hr_source, 15)'}, {name: file, expr: _hr_source}]"
    made = f"{{type: compute, config: {{fields: {fields}}}}}"
    hashed = "{type: mask, config: {fields: [{name: key, method: Hash}, {name: email, method: Hidden}]}}"
    site = Site(tmp_path, only, made, hashed)
    site.put("email=SECRET1/a.jsonl", {"n": 1}).put("email=SECRET2/a.jsonl", {"n": 2})
    assert site.run() is None
    (row,) = site.rig.lines("out/data")
    assert (row["n"], row["key"]) == (1, hashlib.sha256(b"SECRET1/a.jsonl").hexdigest())


def test_the_source_of_a_masked_field_stays_out_of_error_records_behind_the_mask(tmp_path):
    result = transform(
        tmp_path,
        [{"qty": qty, "phone": "+49 777 123456"} for qty in ("1", "x")],
        """{type: compute, config: {fields: [{name: e164, expr: "replace(phone, ' ', '')"}]}}""",
        "{type: mask, config: {fields: [{name: e164, method: Hash}]}}",
        "{type: convert, config: {fields: [{name: qty, type: INTEGER}]}}",
        "{type: aggregate, config: {groupBy: [e164], fields: [{name: n, expr: count(*)}]}}",
    )
    assert [(set(each["record"]), each["metadata"]["redacted"]) for each in result.errors] == [
        ({"qty", "e164"}, ["phone"])
    ]
