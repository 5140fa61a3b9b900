import json
import random
import threading
import time
from decimal import Decimal

import pytest
from pydantic import ValidationError

from headrace.analysis.validate import validate_pipeline
from headrace.api.history import CONCEALED, Load
from headrace.api.pipeline import PipelineSpec
from headrace.cli.status import print_status
from headrace.stages.connectors.http.fetch import decoding, processor, requests
from headrace.stages.connectors.http.fetch.config import HttpFetch
from tests.stages.messages.flows import reading, writing
from tests.support.waiting import eventually
from tests.support.web import service

QUICK = {"backoff": "1ms", "limit": 1}
PAGED = {"recordsPath": "data", "paging": {"type": "Token", "path": "next", "parameter": "after"}}


def fetcher(folder, url, records, connection=None, **options):
    records = [{"id": each} for each in range(records)] if isinstance(records, int) else records
    flow = writing(folder, "http.fetch", records, **{"path": "t/{id}/c", "retry": QUICK, **options})
    flow.pipeline["stages"].append(stage("out", "files.write", "it", path="out"))
    return flow.connect("http", {"url": url, **(connection or {})})


def stage(name, type_, *inputs, **config):
    return {"name": name, "type": type_, "inputs": list(inputs), "config": config}


def with_mask(flow, field, *, after="it"):
    mask = stage("mask", "mask", after, fields=[{"name": field, "method": "Hidden"}])
    if after == "it":
        flow.pipeline["stages"].pop()
    flow.pipeline["stages"] += [mask, stage("masked", "files.write", "mask", path="masked")]
    return flow


def id_in(seen):
    return int(seen.path.split("/")[2])


def failed(flow):
    return [each["record"]["id"] for each in flow.errors]


def test_order_is_kept_and_each_record_pages_from_the_start(tmp_path):
    active, most = set(), []

    def answer(seen):
        parent, page = id_in(seen), int(seen.query.get("after", "p0")[1:])
        active.add(parent)
        most.append(len(active))
        time.sleep(random.uniform(0, 0.01))
        active.discard(parent)
        more = f"p{page + 1}" if page + 1 < parent % 3 else None
        return {"data": [{"id": f"{parent}.{page}"}] if parent % 3 else [], "next": more}

    with service(answer) as (url, _):
        flow = fetcher(tmp_path, url, 60, carry=[{"name": "parent", "expr": "id"}], concurrency=4, **PAGED)
        assert flow.run().out == [{"parent": n, "id": f"{n}.{p}"} for n in range(60) for p in range(n % 3)]
    assert 1 < max(most) <= 4


def test_no_value_reaches_another_resource(tmp_path):
    unfit = ["..", ".", "", " ", None, "../x", "a/../b", "a/", "/a", "..\\x", "..;x", "a\nb"]
    fit = {
        "a/b": "a%2Fb",
        "a?b#c": "a%3Fb%23c",
        "%2e%2e": "%252e%252e",
        "é +": "%C3%A9%20%2B",
        "{id}": "%7Bid%7D",
    }
    with service(lambda _: [{"ok": 1}]) as (url, seen):
        flow = fetcher(tmp_path, url, [{"id": each} for each in (*unfit, *fit)], carry=[{"name": "id"}]).run()
    assert {each.path for each in seen} == {f"/t/{each}/c" for each in fit.values()}
    assert flow.values("id") == list(fit)
    assert sorted(failed(flow), key=str) == sorted(unfit, key=str)
    assert {each["code"] for each in flow.errors} == {"UnfitValue"}


def test_fields_go_into_the_query_and_the_body_as_values(tmp_path):
    record = {"id": 2**63 - 1, "who": {"name": 'a&b="c"'}, "tags": ["x"], "on": True}
    body = {"id": "{id}", "in": [{"tags": "{tags}", "text": "by {who.name}, {{id}}"}], "n": 1.5}
    query = {"q": "name:{who.name}", "on": "{on}", "n": 5}
    with service(lambda _: []) as (url, seen):
        fetcher(tmp_path, url, [record], path="s", method="POST", body=body, query=query).run()
    assert seen[0].query == {"q": 'name:a&b="c"', "on": "true", "n": "5"}
    assert seen[0].json == {"id": 2**63 - 1, "in": [{"tags": ["x"], "text": 'by a&b="c", {id}'}], "n": 1.5}


def test_graphql_children_by_relay_and_a_missing_parent(tmp_path):
    query = "query($id: ID!, $after: String) {t(id: $id) {c(after: $after) {nodes {id} ...Info}}}"

    def answer(seen):
        parent, after = seen.json["variables"]["id"], seen.json["variables"].get("after")
        if parent in (1, 2):
            return {"data": {"t": None}} | ({"errors": [{"type": "NOT_FOUND"}]} if parent == 1 else {})
        info = {"endCursor": f"{after}+", "hasNextPage": not after}
        return {"data": {"t": {"c": {"nodes": [{"id": f"{parent} {after}"}], "pageInfo": info}}}}

    paging = {"type": "Token", "path": "data.t.c.pageInfo.endCursor", "parameter": "after"}
    options = {"method": "POST", "body": {"query": query, "variables": {"id": "{id}"}}, "paging": paging}
    with service(answer) as (url, seen):
        flow = fetcher(tmp_path, url, 4, path="graphql", recordsPath="data.t.c.nodes", **options).run()
    assert flow.values("id") == ["0 None", "0 None+", "3 None", "3 None+"]
    assert failed(flow) == [1, 2]
    assert {each.json["query"] for each in seen} == {query}


@pytest.mark.parametrize("status", [400, 403, 404, 500, 503])
def test_a_failed_page_makes_one_error_record_and_emits_no_earlier_page(tmp_path, status):
    def answer(seen):
        if id_in(seen) == 0 and seen.query:
            return status, {}, b""
        return {"data": [{"n": id_in(seen)}], "next": None if seen.query else "x"} | (
            {"data": []} if seen.query else {}
        )

    with service(answer) as (url, _):
        flow = fetcher(tmp_path, url, 3, concurrency=1, ignoreStatuses=[404], **PAGED)
        flow.configure(**({"onUnavailable": "ErrorRecord"} if status >= 500 else {})).run()
    assert flow.values() == [1, 2]
    assert [(each["code"], each["record"]) for each in flow.errors] == [("RequestFailed", {"id": 0})]
    assert str(status) in flow.errors[0]["message"]


def test_enrichment_keeps_each_record_also_if_its_resource_was_deleted(tmp_path):
    with service(lambda seen: {"id": "u", "plan": "pro"} if id_in(seen) else (404, {}, b"")) as (url, _):
        flow = fetcher(tmp_path, url, 2, keepInput=True, ignoreStatuses=[404]).run()
    assert flow.out == [{"id": 0, "id_2": None, "plan": None}, {"id": 1, "id_2": "u", "plan": "pro"}]
    assert flow.errors == []


@pytest.mark.parametrize("good", [0, 5])
@pytest.mark.parametrize(
    "refusal",
    [*((each, {}, b"") for each in (400, 401, 403, 429, 500, 503)), {"error": "suspended"}, b"<html>sign in"],
)
def test_a_service_that_is_down_or_refuses_all_fails_the_run(tmp_path, refusal, good):
    with service(lambda _: [{"n": 1}] if len(seen) <= good else refusal) as (url, seen):
        flow = fetcher(tmp_path, url, 300)
        report = flow.failure()
    assert report.retryable or refusal == (400, {}, b"")
    assert report.message.startswith("cannot call /t/{id}/c")
    assert (flow.out, flow.errors) == ([], [])
    assert len(seen) < 300


def test_a_service_that_cannot_be_reached_fails_the_run(tmp_path):
    with service(lambda _: []) as (url, _):
        pass
    assert fetcher(tmp_path, url, 30).failure().reason == "ConnectFailed"


def test_an_outage_that_ends_just_after_the_retries_makes_no_error_records(tmp_path):
    def answer(each):
        is_away = id_in(each) == 1 and list(map(id_in, seen)).count(1) <= 2
        return (503, {}, b"") if is_away else [{"n": id_in(each)}]

    with service(answer) as (url, seen):
        flow = fetcher(tmp_path, url, 4, concurrency=1).run()
    assert (flow.values(), flow.errors) == ([0, 1, 2, 3], [])


@pytest.mark.parametrize("failure", [(503, {}, b""), {"errors": [{"message": "Timeout"}]}])
def test_a_failure_that_may_pass_is_an_outage_even_for_one_record(tmp_path, failure):
    failures = {1: failure}
    with service(lambda seen: failures.get(id_in(seen), [{"n": id_in(seen)}])) as (url, _):
        flow = fetcher(tmp_path, url, 3)
        report = flow.failure()
        assert (report.reason, report.retryable) == ("ServiceUnavailable", True)
        failures.clear()
        assert (flow.run().values(), flow.errors) == ([0, 1, 2], [])


def test_ignored_statuses_do_not_hide_a_wrong_path(tmp_path):
    with service(lambda seen: [] if seen.path == "/t/11/c" else (404, {}, b"")) as (url, _):
        flow = fetcher(tmp_path, url, 12, path="typo/{id}", ignoreStatuses=[404])
        assert "Check path" in flow.failure().message
        assert not flow.configure(path="t/{id}/c").run().state.warnings


def test_the_children_of_an_updated_record_are_not_appended_again(tmp_path):
    version = 1

    def answer(seen):
        return [{"id": 1, "updated": version}] if seen.path == "/" else [{"n": n} for n in range(version)]

    def flow_in(folder, *between):
        flow = reading(folder, "http.poll", cursor={"path": "updated", "parameter": "since"})
        children = stage("children", "http.fetch", "it", connection="c", path="t/{id}/c")
        flow.pipeline["stages"][1]["inputs"] = [(children, *between)[-1]["name"]]
        flow.pipeline["stages"] += [children, *between]
        return flow.connect("http", {"url": url}).run()

    with service(answer) as (url, _):
        (tmp_path / "once").mkdir()
        plain, once = (
            flow_in(tmp_path),
            flow_in(tmp_path / "once", stage("d", "dedupe", "children", keys=["n"])),
        )
        version = 2
        assert (plain.failure().reason, plain.values()) == ("RepeatedRecords", [0])
        assert once.run().values() == [0, 1]


@pytest.mark.parametrize(("carried", "is_hidden"), [("node.id", False), ("node.at", True), ("node", True)])
def test_a_nested_cursor_is_hidden_only_if_it_may_reach_a_mask(tmp_path, capsys, carried, is_hidden):
    with service(lambda seen: [{"node": {"id": 1, "at": 77}} if seen.path == "/" else {"n": 1}]) as (url, _):
        flow = reading(tmp_path, "http.poll", cursor={"path": "node.at", "parameter": "since"})
        options = {"connection": "c", "path": "t/{node.id}", "carry": [{"name": "owner", "expr": carried}]}
        flow.pipeline["stages"][1] = stage("child", "http.fetch", "it", **options)
        state = with_mask(flow.connect("http", {"url": url}), "owner", after="child").run().state
    assert state.hidden_offsets == ["it"] * is_hidden
    assert [each.to for each in Load.unpacked(state.load).bookmarks] == [CONCEALED if is_hidden else "77"]
    stored = {"kind": "Checkpoint", "spec": {"state": state.dump()}}
    assert '"77"' in json.dumps(stored)
    print_status([stored], "json")
    assert '"77"' not in capsys.readouterr().out


def test_further_pages_without_paging_fail_the_run(tmp_path):
    with service(lambda _: {"data": [{"n": 1}], "has_more": True}) as (url, _):
        assert "set paging" in fetcher(tmp_path, url, 2, recordsPath="data").failure().message


def test_stages_share_the_rate_limit_and_retry_after_holds_back_all(tmp_path):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return (429, {"Retry-After": "0.5"}, b"") if len(times) == 1 else [{"id": 1}]

    with service(answer) as (url, _):
        flow = fetcher(tmp_path, url, 6, {"rateLimit": 10})
        flow.pipeline["stages"].append(stage("send", "http.write", "in", connection="c", format="single"))
        assert len(flow.run().out) == 6
    assert len(times) == 13
    # One request may have been on its way.
    assert times[2] - times[0] >= 0.5
    assert times[-1] - times[0] >= 0.5 + 10 / 10


def test_a_request_does_not_use_up_its_retries_while_others_get_through_the_limit(tmp_path):
    def answer(each):
        is_unlucky = id_in(each) == 0 and len(seen) < 40
        return (429, {"Retry-After": "0.02"}, b"") if is_unlucky else [{"n": id_in(each)}]

    with service(answer) as (url, seen):
        flow = fetcher(tmp_path, url, 60, concurrency=4, retry={"backoff": "1ms", "limit": 3})
        assert flow.run().values() == list(range(60))


def test_types_are_exact_and_a_bad_record_refuses_its_whole_answer(tmp_path):
    answers = [
        b'[{"big": 12345678901234567890123, "price": "1.10", "at": "2026-01-02", "_hr_op": "delete"}]',
        b'[{"price": "2"}, {"price": "1.105"}]',
        b'[{"price": "3"}, 7]',
    ]
    types = [{"name": "price", "type": "DECIMAL(9,2)"}, {"name": "at", "type": "DATE"}]
    with service(lambda seen: answers[id_in(seen)]) as (url, _):
        flow = fetcher(tmp_path, url, 3, columnTypes=types).run()
    (file,) = (tmp_path / "out").glob("*.jsonl")
    assert json.loads(file.read_text(), parse_float=Decimal) == {
        "big": 12345678901234567890123,
        "price": Decimal("1.10"),
        "at": "2026-01-02",
        "_hr_op_2": "delete",
    }
    assert failed(flow) == [1, 2]


def test_a_later_run_keeps_the_types_and_an_edit_needs_no_consent(tmp_path):
    answers = [{"zip": "01234"}]
    with service(lambda _: answers) as (url, _):
        flow = fetcher(tmp_path, url, 1)
        flow.pipeline["stages"][0]["config"] = {"path": "in*.jsonl"}
        flow.run()
        answers[0] = {"zip": 99999}
        (tmp_path / "in2.jsonl").write_text('{"id": 5}\n')
        assert flow.configure(concurrency=2).run().values("zip") == ["01234", "99999"]
        flow.run(instances=2)


def test_memory_is_bounded_behind_a_slow_resource_and_a_large_answer_stays_whole(tmp_path, monkeypatch):
    for module, name in (
        (requests, "_BYTES_IN_MEMORY"),
        (decoding, "BLOCK_BYTES"),
        (processor, "BLOCK_BYTES"),
    ):
        monkeypatch.setattr(module, name, 500)
    monkeypatch.setattr(requests, "_MOST_WAITING_BYTES", 3000)
    ahead = []

    def answer(each):
        if id_in(each) == 0:
            time.sleep(0.4)
            ahead.append(len(seen))
        return [{"n": id_in(each), "pad": "x" * 90}] * 10 + [7] * (id_in(each) == 3)

    with service(answer) as (url, seen):
        flow = fetcher(tmp_path, url, 20, concurrency=2).run()
    assert flow.values() == [n for n in range(20) if n != 3 for _ in range(10)]
    assert failed(flow) == [3]
    assert ahead[0] <= 5


@pytest.mark.parametrize("status", [404, 500])
def test_a_hidden_field_in_the_url_shows_nowhere(tmp_path, status, capfd):
    records = [{"id": 1, "email": "ann@example.com"}, {"id": 2, "email": "bob@example.com"}]
    with service(lambda seen: (status, {}, {"error": f"no {seen.path}"}) if "ann" in seen.path else []) as (
        url,
        _,
    ):
        flow = with_mask(fetcher(tmp_path, url, records, path="u/{email}"), "email", after="in")
        flow.configure(onUnavailable="ErrorRecord").run()
        assert [each["record"] for each in flow.errors] == [{"id": 1}]
        flow.pipeline["stages"].pop(2)
        told = [flow.errors, flow.state, flow.failure(), capfd.readouterr()]
    assert "ann" not in str(told).replace("cannot", "")


def test_a_carried_field_that_is_masked_later_is_left_out_of_error_records(tmp_path):
    records = [{"id": n, "email": f"u{n}@example.com", "note": "n"} for n in range(2)]
    with service(lambda seen: [{"n": 1}] if id_in(seen) else (404, {}, b"")) as (url, _):
        flow = fetcher(tmp_path, url, records, carry=[{"name": "owner", "expr": "upper(email)"}])
        with_mask(flow, "owner").run()
    assert [each["record"] for each in flow.errors] == [{"id": 0, "note": "n"}]
    assert "EXAMPLE" not in str(flow.lines("masked"))


def test_a_masked_field_that_the_service_renames_does_not_get_out(tmp_path):
    answers = [{"n": 1, "email": "ann@example.com"}]
    with service(lambda _: answers) as (url, _):
        flow = with_mask(fetcher(tmp_path, url, 1), "email")
        flow.pipeline["stages"][0]["config"] = {"path": "in*.jsonl"}
        flow.run()
        answers[0] = {"n": 2, "contact": "bob@example.com"}
        (tmp_path / "in2.jsonl").write_text('{"id": 5}\n')
        assert flow.failure().reason == "MaskMatchesNothing"
    assert "bob" not in str(flow.lines("masked"))


def test_a_masked_field_may_be_null_or_come_with_a_new_one(tmp_path):
    answers = [[{"n": 1, "email": "ann@example.com"}], [{"n": 2, "email": None, "size": 3}], [{}], []]
    with service(lambda seen: answers[id_in(seen)]) as (url, _):
        flow = with_mask(fetcher(tmp_path, url, 4, keepInput=True), "email")
        flow.pipeline["batch"] = {"size": 1}
        flow.run()
    assert [each["id"] for each in flow.lines("masked")] == [0, 1, 2, 3]
    assert "ann" not in str(flow.lines("masked"))


def test_a_drain_does_not_wait_for_the_batch_and_the_next_engine_repeats_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(processor, "_SECONDS_TO_FINISH", 0.1)
    opened = threading.Event()
    with service(lambda each: (id_in(each) < 2 or opened.wait()) and [{"n": id_in(each)}]) as (url, seen):
        flow = fetcher(tmp_path, url, 9)
        try:
            with flow.running("Abandoned"):
                eventually(lambda: len(seen) == 9)
        finally:
            opened.set()
        assert flow.engine().outcome == "Succeeded"
    assert flow.values() == list(range(9))


def issues_of(origin, **options):
    fetch = stage("it", "http.fetch", "in", connection="c", **options)
    stages = [{"name": "in", **origin}, fetch, stage("out", "discard", "it")]
    return " ".join(
        each.message for each in validate_pipeline(PipelineSpec.model_validate({"stages": stages}))
    )


def test_validation_knows_the_fields_that_it_reads_and_refuses_a_changelog():
    inline = {"type": "inline", "config": {"records": [], "columns": [{"name": "id", "type": "BIGINT"}]}}
    assert issues_of(inline, path="t/{id}") == ""
    assert "no field 'di'" in issues_of(inline, path="t/{di}")
    assert "no field 'who'" in issues_of(inline, path="t", query={"a": "{id}", "q": "{who.name}"})
    log = {
        "type": "postgres.read",
        "config": {"connection": "db", "tables": [{"name": "t"}], "method": "LogBased"},
    }
    assert "a delete or an update" in issues_of(log, path="t/{id}")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"path": "t/{{id}}"}, "written as {name}"),
        ({"path": "t/{id"}, "written as {name}"),
        ({"path": "t"}, "must hold a field"),
        ({"method": "POST", "body": {"query": '{ t(id: "{id}") {id} }'}}, "put it in variables"),
        ({"path": "{id}", "ignoreStatuses": [401]}, "says nothing about one record"),
        ({"path": "{id}", "carry": [{"name": "_hr_op"}]}, "reserved"),
    ],
)
def test_bad_options(options, problem):
    with pytest.raises(ValidationError, match=problem):
        HttpFetch.model_validate({"connection": "c", **options})
