import copy
import random
import time
from email.utils import formatdate

import pytest

from headrace.api.plan import is_same_source
from headrace.stages.connectors.http.config import Http
from headrace.stages.connectors.http.pages.paging import Page
from headrace.stages.connectors.http.pages.totals import Totals
from headrace.stages.connectors.http.poll.config import HttpPoll
from headrace.stages.connectors.http.transport import asked_wait
from tests.stages.messages.flows import numbered, reading, serving_context
from tests.support.waiting import eventually
from tests.support.web import service

QUICK = {"backoff": "1ms"}
ALL = numbered(5)


def poller(folder, url, secrets=None, **options):
    flow = reading(folder, "http.poll", **{"retry": QUICK, **options})
    return flow.connect("http", {"url": url}, **(secrets or {}))


def page_at(start, **more):
    """Two records, whatever size is asked for."""
    return {"data": {"items": ALL[start : start + 2]}, **more}


def by_link(seen):
    at = int(seen.query.get("at", 0))
    links = '</first>; rel="first"' + f', </v1/x?at={at + 2}>; rel="next"' * (at < 4)
    return 200, {"Link": links}, page_at(at)


def by_url(seen):
    at = int(seen.query.get("at", 0))
    return page_at(at, **{"@odata.nextLink": f"?at={at + 2}" if at < 4 else None})


def by_token(seen):
    at = len(seen.query.get("t", "")) // 2
    return page_at(at, meta={"next": "&+" * (at + 2) if at < 4 else ""})


@pytest.mark.parametrize(
    ("paging", "answer", "requests"),
    [
        ({"type": "Link"}, by_link, 3),
        ({"type": "NextUrl", "path": "@odata.nextLink"}, by_url, 3),
        ({"type": "Token", "path": "meta.next", "parameter": "t"}, by_token, 3),
        ({"type": "Page", "parameter": "p"}, lambda seen: page_at(int(seen.query["p"]) * 2 - 2), 1 + 4 + 3),
        ({"type": "Offset", "parameter": "o"}, lambda seen: page_at(int(seen.query["o"])), 4 + 3),
        ({"type": "Offset", "parameter": "o", "stable": True}, lambda seen: page_at(int(seen.query["o"])), 4),
        (
            {"type": "LastRecord", "path": "n", "parameter": "after", "morePath": "more"},
            lambda seen: page_at(at := int(seen.query.get("after", -1)) + 1, more=at < 4),
            3,
        ),
    ],
)
def test_paging(tmp_path, paging, answer, requests):
    with service(answer) as (url, seen):
        options = {"path": "x", "query": {"limit": 100, "all": True}, "recordsPath": "data.items"}
        assert poller(tmp_path, f"{url}/v1/", paging=paging, **options).run().out == ALL
    assert [each.path for each in seen] == ["/v1/x"] * requests
    assert (seen[0].query["limit"], seen[0].query["all"]) == ("100", "true")


def test_with_a_body_the_paging_goes_in_it(tmp_path):
    with service(lambda seen: ALL[seen.json["from"] :][:3]) as (url, seen):
        paging = {"type": "Offset", "parameter": "from"}
        assert poller(tmp_path, url, method="POST", body={"q": "x"}, paging=paging).run().out == ALL
    assert [each.json for each in seen] == [{"q": "x", "from": at} for at in (0, 3, 5, 0, 3)]


def test_a_service_that_ignores_the_paging_does_not_loop(tmp_path):
    with service(lambda _: ALL) as (url, _):
        flow = poller(tmp_path, url, paging={"type": "Page", "parameter": "p"})
        assert "page 2 repeats the one before" in flow.failure().message
    assert flow.out == []


def test_the_cursor_repeats_nothing_and_misses_no_record_with_the_same_value(tmp_path):
    # The latest is neither the last nor the greatest as text.
    records = [{"n": 0, "at": "2026-01-01T10:30:33.614Z"}, {"n": 1, "at": "2026-01-01T11:00:00+02:00"}]
    with service(lambda seen: records[: 1 if "Z" in seen.query["since"] else 2] + records[2:]) as (url, seen):
        flow = poller(tmp_path, url, cursor={"path": "at", "parameter": "since", "start": "2025-01-01"})
        assert flow.run().run().values() == [0, 1]
        records.append({"n": 2, "at": records[0]["at"]})
        assert flow.run().run().values() == [0, 1, 2]
    assert [each.query["since"] for each in seen] == ["2025-01-01", *["2026-01-01T10:30:33.614Z"] * 3]


def test_a_poll_that_fails_midway_leaves_the_cursor_and_follow_keeps_polling(tmp_path):
    broken, records = True, [{"n": 9007199254740993}, {"n": 10}, {"n": 9}]

    def answer(seen):
        new = [each for each in records if each["n"] > int(seen.query["since"])]
        return (500, {}, b"") if broken and seen.query["o"] != "0" else new[int(seen.query["o"]) :][:1]

    with service(answer) as (url, seen):
        options = {"cursor": {"path": "n", "parameter": "since", "start": 0}, "pollInterval": "20ms"}
        flow = poller(tmp_path, url, paging={"type": "Offset", "parameter": "o"}, **options)
        assert "500 Internal Server Error (6 tries)" in flow.failure().message
        broken = False
        with flow.configure(follow=True).running():
            eventually(lambda: len(flow.out) == 3 and seen[-1].query["since"] == "9007199254740993")
    assert flow.out == records


def test_it_waits_as_long_as_retry_after_says(tmp_path):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return [(429, {"Retry-After": "1"}, b""), (200, {"Content-Length": 99}, b"[]"), ALL][len(times) - 1]

    with service(answer) as (url, _):
        assert poller(tmp_path, url).run().out == ALL
    assert times[1] - times[0] >= 1
    assert 3000 < asked_wait(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert asked_wait("soon") is None


def test_a_stop_does_not_wait_for_a_retry(tmp_path):
    with (
        service(lambda _: (503, {"Retry-After": "280"}, b"")) as (url, seen),
        poller(tmp_path, url).running(),
    ):
        eventually(lambda: seen)
    assert len(seen) == 1


@pytest.mark.parametrize("way", ["Location", "Link"])
def test_credentials_never_go_to_another_host(tmp_path, way):
    with service(lambda _: ALL) as (elsewhere, strayed):

        def answer(seen):
            if seen.path == "/":
                return 302, {"Location": "/moved"}, b""
            return (
                (307, {way: elsewhere}, b"")
                if way == "Location"
                else (200, {way: f"<{elsewhere}>; rel=next"}, [])
            )

        with service(answer) as (url, seen):
            report = poller(tmp_path, url, {"token": "hunter2\n"}, paging={"type": "Link"}).failure()
    assert [each.headers["Authorization"] for each in seen] == ["Bearer hunter2"] * 2
    assert "leads to another scheme, host or port" in report.message
    assert strayed == []


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((401, {}, b"hunter2 is wrong"), "it answered 401 Unauthorized"),
        ((400, {}, b"no 'limit'\n in /hunter2?key=hunter2"), "400 Bad Request: no 'limit' in /***?key=***"),
        (b"<html>hunter2", "page 1 is not valid JSON at line 1, column 1"),
        ({"error": "hunter2"}, """its 'error' reports one"""),
        ({"things": "hunter2"}, "page 1 is JSON without the recordsPath 'items'"),
        (b" " * 2000, "larger than maxResponseSize"),
        ((429, {"Retry-After": "86400"}, b""), "asks for a longer wait than retry.maxWait"),
    ],
    ids=range(7),
)
def test_a_bad_answer_is_explained_without_the_secret_url(tmp_path, answer, said):
    with service(lambda _: answer) as (url, seen):
        flow = reading(tmp_path, "http.poll", path="a b", recordsPath="items", maxResponseSize="1Ki")
        report = flow.connect("http", {}, url=f"{url}/hunter2?key=hunter2").failure()
    assert (seen[0].path, seen[0].query) == ("/hunter2/a%20b", {"key": "hunter2"})
    assert said in report.message and "hunter2" not in report.message


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({}, '\ufeff[{"n": 0.10000000000000000001, "s": "å"}, 7]'.encode()),
        ({}, '{"n": 0.10000000000000000001, "s": "å"}\r\n7\n'.encode()),
        ({"Content-Type": "text/json; charset=latin-1"}, b'[{"n":0.10000000000000000001,"s":"\xe5"},7]'),
    ],
)
def test_values_arrive_exactly(tmp_path, headers, body):
    with service(lambda _: (200, headers, body)) as (url, _):
        flow = poller(tmp_path, url, columnTypes=[{"name": "n", "type": "VARCHAR"}]).run(instances=2)
    assert flow.out == [{"n": "0.10000000000000000001", "s": "å"}]
    assert [each["metadata"]["source"] for each in flow.errors] == ["/ page 1 record 2"]


def test_tls_with_a_client_certificate(tmp_path, authority):
    with service(lambda _: ALL, serving_context(authority, mutual=True)) as (url, _):
        flow = poller(tmp_path, url, authority.client)
        assert "its certificate is not trusted" in flow.failure().message
        trusting = {"url": url, "caCertificate": authority.pem}
        assert flow.connect("http", trusting, **authority.client).run().out == ALL


def test_a_poll_without_a_cursor_is_a_full_load_unless_a_stage_remembers_it(tmp_path):
    with service(lambda _: [{"n": 1}]) as (url, _):
        flow = reading(tmp_path, "http.poll").connect("http", {"url": url}).run()
        assert flow.failure().reason == "RepeatedRecords"

        stages = flow.pipeline["stages"]
        stages[1]["config"]["mode"] = "Replace"
        assert flow.run().run().values() == [1]

        stages.append({"name": "once", "type": "dedupe", "inputs": ["it"], "config": {"keys": ["n"]}})
        stages[1]["inputs"] = ["once"]
        assert (flow.run().failure().reason, flow.values()) == ("OnlyNewRecords", [1])


TOKEN = {"type": "Token", "path": "next", "parameter": "at"}
SINCE = {"path": "v", "parameter": "since"}


def listing(records, seen, order=lambda each: each["id"]):
    """Two to a page, by their position."""
    found = sorted((each for each in records if each["v"] >= int(seen.query.get("since", 0))), key=order)
    at = int(seen.query.get("at", 0))
    return {"data": found[at : at + 2], **({"next": str(at + 2)} if found[at + 2 :] else {})}


def versions(count):
    return [{"id": n, "v": n} for n in range(1, count + 1)]


@pytest.mark.parametrize(
    ("failure", "condition"),
    [
        ({"data": None, "errors": [{"message": "slow down"}]}, None),
        ({"data": versions(1), "errors": ["slow down"]}, None),
        ({"data": [], "ok": False, "why": "slow down"}, None),
        ({"data": [], "status": 429, "why": "slow down"}, None),
        ({"data": None, "note": "slow down"}, None),
        ({"data": [], "Meta": {"state": "slow down"}}, "meta.state <> 'done' OR len(problems) > 0 OR n > 1"),
    ],
)
def test_a_failure_inside_an_answer_of_200_moves_no_cursor(tmp_path, failure, condition):
    failures = [failure]

    def answer(seen):
        page = listing(versions(4), seen, lambda each: -each["v"])
        return failures.pop() if failures and "at" in seen.query else page | {"errors": [], "code": 0}

    with service(answer) as (url, _):
        flow = poller(tmp_path, url, recordsPath="data", paging=TOKEN, cursor=SINCE, failWhen=condition)
        report = flow.failure()
        assert report.retryable and "page 2 is a failure" in report.message and "slow down" in report.message
        assert flow.run().values("id") == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("answer", "condition"),
    [({"data": None, "page": 1, "next": None, "status": "OK"}, None), ({"data": [], "errors": 2}, "false")],
)
def test_an_empty_page_is_no_failure(tmp_path, answer, condition):
    with service(lambda _: answer) as (url, _):
        assert poller(tmp_path, url, recordsPath="data", paging=TOKEN, failWhen=condition).run().out == []


def test_no_reason_is_quoted_before_a_mask(tmp_path):
    with service(lambda _: (400, {}, b"ann@example.com is unknown")) as (url, _):
        flow = poller(tmp_path, url)
        assert "ann@example.com is unknown" in flow.failure().message
        hide = {"name": "hide", "type": "select", "inputs": ["it"], "config": {"drop": ["email"]}}
        flow.pipeline["stages"][1]["inputs"] = ["hide"]
        flow.pipeline["stages"].append(hide)
        assert flow.failure().message.endswith("400 Bad Request")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"paging": TOKEN | {"path": "meta.cursor"}}, "set paging.path: next"),
        ({"paging": TOKEN, "cursor": SINCE | {"path": "vv"}}, "at cursor.path 'vv'; did you mean 'v'?"),
    ],
)
def test_a_misspelt_path_stops_the_run(tmp_path, options, said):
    with service(lambda seen: listing(versions(3), seen)) as (url, _):
        flow = poller(tmp_path, url, recordsPath="data", **options)
        assert (said in flow.failure().message, flow.out) == (True, [])


def test_an_only_page_may_lack_the_token(tmp_path):
    def answer(seen):
        return (400, {}, b"") if seen.query else {"data": ALL, "request_token": "x"}

    with service(answer) as (url, _):
        assert poller(tmp_path, url, recordsPath="data", paging=TOKEN).run().out == ALL


@pytest.mark.parametrize("paging", [TOKEN, {"type": "Offset", "parameter": "at"}], ids=["token", "offset"])
@pytest.mark.parametrize("seed", range(4))
def test_no_change_is_lost_or_repeated_while_pages_are_read(tmp_path, paging, seed):
    chance, records, clock = random.Random(seed), versions(9), iter(range(10, 22))
    order = [lambda each: each["id"], lambda each: each["v"], lambda each: -each["v"]][seed % 3]

    def answer(seen):
        page = copy.deepcopy(listing(records, seen, order))
        if now := next(clock, None):
            record = chance.choice(records)
            record["v"] = now
            if chance.random() < 0.3:
                records.remove(record)
        return page

    with service(answer) as (url, _):
        flow = poller(tmp_path, url, recordsPath="data", paging=paging, cursor=SINCE).run().run().run()
    latest = {each["id"]: each for each in flow.out}
    assert [latest.get(each["id"]) for each in records] == records
    assert len({(each["id"], each["v"]) for each in flow.out}) == len(flow.out)


@pytest.mark.parametrize("cursor", [None, SINCE])
def test_a_record_that_moves_up_is_found_although_each_answer_signs_its_links_anew(tmp_path, cursor):
    records = versions(5)

    def answer(asked):
        page = listing([each | {"link": len(seen)} for each in records], asked)
        records[:] = [each for each in records if each["id"] != 1]
        return page

    with service(answer) as (url, seen):
        flow = poller(tmp_path, url, recordsPath="data", paging=TOKEN, cursor=cursor).run()
    # 2 was the newest when it was read, so it might have changed with no new cursor value.
    assert sorted(flow.values("id")) == ([1, 2, 2, 3, 4, 5, 5] if cursor else [1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("values", "option"),
    [
        (["INV-8", "INV-9", "INV-10", "INV-11"], None),
        (
            [
                f"{day} 2026 10:00:00 GMT"
                for day in ("Wed, 07 Jan", "Mon, 12 Jan", "Fri, 06 Feb", "Wed, 01 Apr")
            ],
            None,
        ),
        (["00000e90", "00001e00", "00002000", "0000a000"], None),
        (["31/12/2025", "01/01/2026", "02/01/2026", "01/02/2026"], {"format": "%d/%m/%Y"}),
        (["zQx", "bRt", "mAa", "cCc"], {"ordered": True}),
    ],
)
def test_a_cursor_that_does_not_sort_as_text_repeats_nothing(tmp_path, values, option):
    count = 3

    def answer(seen):
        return [{"v": v} for v in values[values.index(seen.query.get("since", values[0])) : count]]

    with service(answer) as (url, seen):
        flow = poller(tmp_path, url, cursor=SINCE).run().run()
        count = 4
        if option:
            assert f"cursor.{next(iter(option))}" in flow.failure().message
            flow.configure(cursor=SINCE | option)
        assert flow.run().run().values("v") == values
    assert seen[-1].query == {"since": values[-1]}


def test_a_scroll_keeps_its_token_and_starts_over_if_a_page_may_be_lost(tmp_path):
    pages, lost = [], [True]

    def answer(seen):
        if not seen.query:
            pages[:] = [ALL[:2], ALL[2:4], ALL[4:]]
        page = {"next": "same", "data": pages.pop(0) if pages else []}
        return (502, {}, b"") if seen.query and lost and lost.pop() else page

    with service(answer) as (url, _):
        flow = poller(tmp_path, url, recordsPath="data", paging=TOKEN)
        assert flow.failure().retryable
        assert flow.run().out == ALL


def test_escapes_reach_the_service_as_they_are_written(tmp_path):
    def answer(seen):
        return 200, {} if seen.query else {"Link": '</a%2Fb%3A?p=x>; title="a, <b>"; rel="next"'}, []

    with service(answer) as (url, seen):
        poller(tmp_path, f"{url}/a%2Fb/", path="c%2Fd/100% å", paging={"type": "Link"}).run()
    assert [each.path for each in seen] == ["/a%2Fb/c%2Fd/100%25%20%C3%A5", "/a%2Fb%3A"]


def test_a_token_that_the_service_ignores_is_not_taken_for_a_scroll(tmp_path):
    with service(lambda _: {"next": "x", "data": [{"id": n, "age": len(seen)} for n in (1, 2)]}) as (
        url,
        seen,
    ):
        flow = poller(tmp_path, url, recordsPath="data", paging=TOKEN)
        assert "page 2 repeats the one before" in flow.failure().message


@pytest.mark.parametrize(
    "answer",
    [
        (200, {"Link": "</?page=2>; rel=next"}, {"data": ALL}),
        {"data": ALL, "has_more": True},
        {"data": ALL, "@odata.nextLink": "/?skip=5"},
        {"data": ALL, "response_metadata": {"next_cursor": "x"}},
        {"data": ALL, "paging": {"next": {"after": "5"}}},
        {"data": ALL, "offset": "itr1/rec5"},
        {"data": ALL, "isLast": False},
        {"data": ALL, "total": 6},
        {"data": ALL, "LastEvaluatedKey": {"n": {"N": "4"}}},
        (200, {"X-WP-TotalPages": "2"}, {"data": ALL}),
        (200, {"x-ms-continuation": "x"}, {"data": ALL}),
        (206, {"Content-Range": "0-4/6"}, {"data": ALL}),
    ],
)
def test_pages_are_left_unread_only_on_purpose(tmp_path, answer):
    with service(lambda _: answer) as (url, _):
        flow = poller(tmp_path, url, recordsPath="data")
        assert ("FirstPage" in flow.failure().message, flow.out) == (True, [])
        assert flow.configure(paging={"type": "FirstPage"}).run().out == ALL


def test_totals_that_one_page_meets_are_no_sign_of_more(tmp_path):
    remarks = {"total": 5, "totalPages": 1, "offset": 0, "last": True, "next": None}
    with service(lambda _: (200, {"X-Total-Count": "5"}, {"data": ALL, **remarks})) as (url, _):
        assert poller(tmp_path, url, recordsPath="data").run().out == ALL


@pytest.mark.parametrize(
    ("count", "status", "headers", "remarks", "is_end"),
    [
        (5, 404, {}, {}, True),
        (4, 404, {}, {"next": None}, True),
        (4, 400, {"X-WP-Total": "4"}, {}, True),
        (4, 400, {}, {}, False),
        (5, 404, {}, {"total": 9}, False),
    ],
)
def test_a_refused_page_is_the_end_only_if_the_one_before_shows_it(
    tmp_path, count, status, headers, remarks, is_end
):
    def answer(seen):
        records = ALL[:count][int(seen.query["p"]) * 2 - 2 :][:2]
        return (200, headers, {"data": records, **remarks}) if records else (status, {}, b"")

    with service(answer) as (url, _):
        paging = {"type": "Page", "parameter": "p", "start": 1}
        flow = poller(tmp_path, url, recordsPath="data", paging=paging)
        if is_end:
            assert flow.run().out == ALL[:count]
        else:
            assert "does not show that it is the last" in flow.failure().message


def test_an_empty_page_that_promises_more_is_not_the_end(tmp_path):
    with service(lambda seen: page_at(int(seen.query["o"]), more=True)) as (url, _):
        paging = {"type": "Offset", "parameter": "o", "morePath": "more"}
        flow = poller(tmp_path, url, recordsPath="data.items", paging=paging)
        assert "there is more, but has no records" in flow.failure().message


def test_page_0_is_not_passed_over(tmp_path):
    with service(lambda seen: ALL[int(seen.query["p"]) * 2 :][:2]) as (url, _):
        flow = poller(tmp_path, url, paging={"type": "Page", "parameter": "p"})
        assert "set paging.start" in flow.failure().message
        assert flow.configure(paging={"type": "Page", "parameter": "p", "start": 0}).run().out == ALL


@pytest.mark.parametrize("zero", [(500, {}, b""), (400, {}, b""), ALL[:2], ALL])
def test_a_service_that_counts_from_1_may_say_anything_to_page_0(tmp_path, zero):
    with service(lambda seen: ALL[p * 2 - 2 :][:2] if (p := int(seen.query["p"])) else zero) as (url, _):
        assert poller(tmp_path, url, paging={"type": "Page", "parameter": "p"}).run().out == ALL


@pytest.mark.parametrize("remark", [{"timed_out": True}, {"_shards": {"total": 5, "failed": 2}}])
def test_a_partial_search_is_a_failure(tmp_path, remark):
    remarks = [{"timed_out": False, "_shards": {"total": 5, "failed": 0}}, remark]
    with service(lambda _: {"hits": ALL} | remarks.pop()) as (url, _):
        flow = poller(tmp_path, url, recordsPath="hits")
        assert flow.failure().retryable
        assert flow.run().out == ALL


@pytest.mark.parametrize("values", [[1, 2, 3], ["2026-01-01", "2026-01-02", "2026-01-09"]])
def test_a_cursor_that_the_service_ignores_repeats_nothing(tmp_path, values):
    def answer(seen):
        return [{"v": v} for v in values if str(v) >= seen.query.get("since", "")]

    with service(answer) as (url, _):
        flow = poller(tmp_path, url, cursor=SINCE | {"parameter": "after"}).run()
        assert "ignore cursor.parameter 'after'" in flow.failure().message
        assert flow.configure(cursor=SINCE).run().values("v") == values


def test_a_misdated_record_keeps_no_other_away(tmp_path):
    values = ["2999-01-01"]
    with service(lambda seen: [{"v": v} for v in values if v >= seen.query.get("since", "")]) as (url, _):
        flow = poller(tmp_path, url, cursor=SINCE).run()
        for day in ("2026-01-01", "2026-01-02"):
            values.append(day)
            assert flow.run().values("v") == values


@pytest.mark.parametrize("body", [{"query": "q"}, {"query": "q", "variables": {"first": 2}}])
def test_a_token_goes_inside_the_body_and_may_be_an_array(tmp_path, body):
    records = [each | {"sort": [each["n"], 7]} for each in ALL]

    def answer(seen):
        return records[seen.json.get("variables", {}).get("after", [-1])[0] + 1 :][:2]

    with service(answer) as (url, seen):
        paging = {"type": "LastRecord", "path": "sort", "parameter": "variables.after"}
        assert poller(tmp_path, url, method="POST", body=body, paging=paging).run().out == records
    assert seen[-1].json["variables"] == body.get("variables", {}) | {"after": [4, 7]}


@pytest.mark.parametrize(
    "headers", [{"Retry-After": "0"}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1700000000"}]
)
def test_a_rate_limit_may_be_a_403(tmp_path, headers):
    answers = [ALL, (403, headers, b"")]
    with service(lambda _: answers.pop()) as (url, _):
        assert poller(tmp_path, url).run().out == ALL


@pytest.mark.parametrize("flag", ["isLast", "done", "end_of_stream"])
def test_a_flag_may_be_true_on_the_last_page(tmp_path, flag):
    with service(lambda seen: page_at(at := int(seen.query["o"]), **{flag: at >= 4})) as (url, _):
        paging = {"type": "Offset", "parameter": "o", "morePath": flag}
        assert poller(tmp_path, url, recordsPath="data.items", paging=paging).run().out == ALL


@pytest.mark.parametrize("remark", [lambda page: {"has_more": page < 3}, lambda _: {"total_pages": 3}])
def test_an_empty_page_may_lie_between_others(tmp_path, remark):
    def answer(seen):
        page = int(seen.query["p"])
        return {"data": {1: ALL[:2], 3: ALL[2:]}.get(page, []), **remark(page)}

    with service(answer) as (url, _):
        paging = {"type": "Page", "parameter": "p"}
        assert poller(tmp_path, url, recordsPath="data", paging=paging).run().out == ALL


@pytest.mark.parametrize("type_", ["Page", "Offset"])
def test_a_promise_of_more_that_leads_nowhere_stops_the_run(tmp_path, type_):
    def answer(seen):
        return {"data": ALL if seen.query["p"] == "0" else [], "has_more": True, "go_on": False}

    with service(answer) as (url, _):
        paging = {"type": type_, "parameter": "p", "start": 0}
        flow = poller(tmp_path, url, recordsPath="data", paging=paging)
        assert "paging.morePath" in flow.failure().message
        assert flow.configure(paging=paging | {"morePath": "go_on"}).run().out == ALL


def test_an_export_ends_although_its_last_page_leads_on(tmp_path):
    records = versions(5)

    def answer(seen):
        found = records[int(seen.query.get("since", 1)) - 1 :][:3]
        return {"data": found, "end_of_stream": found[-1] == records[-1], "next": f"?since={found[-1]['v']}"}

    with service(answer) as (url, _):
        paging = {"type": "NextUrl", "path": "next"}
        flow = poller(tmp_path, url, recordsPath="data", paging=paging, cursor=SINCE).run().run()
        records.append({"id": 6, "v": 6})
        assert flow.run().out == records


def test_an_empty_list_may_be_left_out(tmp_path):
    pages = {None: {"kind": "list", "resultSizeEstimate": 0}}
    with service(lambda seen: pages[seen.query.get("at")]) as (url, _):
        flow = poller(tmp_path, url, recordsPath="items", paging=TOKEN, cursor=SINCE).run()
        pages |= {None: {"next": "a"}, "a": {"items": versions(2), "next": "b"}, "b": {}}
        assert flow.run().out == versions(2)
        assert "without the recordsPath" in flow.configure(recordsPath="itmes").failure().message


def test_an_answer_that_is_not_ready_is_no_record(tmp_path):
    with service(lambda _: (202, {}, {})) as (url, _):
        assert poller(tmp_path, url).failure().retryable


def test_an_earlier_start_is_not_ignored(tmp_path):
    with service(lambda seen: versions(5)[int(seen.query["since"]) - 1 :]) as (url, _):
        flow = poller(tmp_path, url, cursor=SINCE | {"start": 9}).run()
        assert flow.configure(cursor=SINCE | {"start": 4}).run().values("v") == [4, 5]
        assert "resetToken" in flow.configure(cursor=SINCE | {"start": 1}).failure().message
        assert flow.run(reset=True).run().values("v") == [4, 5, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("query", "warns"), [({"fields": "v,w"}, True), ({"per_page": 50}, False)])
def test_an_edited_query_is_said_to_bring_no_older_records(tmp_path, query, warns):
    with service(lambda _: versions(1)) as (url, _):
        flow = poller(tmp_path, url, cursor=SINCE).run().configure(query=query).run()
        assert any("from now on" in each for each in flow.state.warnings) == warns


@pytest.mark.parametrize(
    "values", [(7, 8), ("2026-01-01", "2026-01-02"), ("2026-01-01T10:00:59.5Z", "2026-01-01T10:02:00.0Z")]
)
def test_an_answer_that_is_cut_off_inside_one_cursor_value_is_not_taken_for_idleness(tmp_path, values):
    records = [{"id": n, "v": values[0]} for n in range(3)]

    def answer(seen):
        found = [each for each in records if str(each["v"]) >= seen.query.get("since", "")]
        return found[: int(seen.query.get("limit", 3))]

    with service(answer) as (url, _):
        flow = poller(tmp_path, url, cursor=SINCE).run().run()
        records += [{"id": 3, "v": values[0]}, {"id": 4, "v": values[1]}]
        assert "share one cursor value" in flow.failure().message
        assert flow.configure(query={"limit": 9}).run().values("id") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize(("field", "first"), [("updated_at", []), ("v", [1_700_000_000])])
def test_a_unix_time_from_the_future_keeps_no_record_away(tmp_path, unit, field, first):
    values = [each * unit for each in (9_000_000_000, *first)]

    def answer(seen):
        return [{field: each} for each in values if each >= int(seen.query.get("since", 0))]

    with service(answer) as (url, _):
        flow = poller(tmp_path, url, cursor={"path": field, "parameter": "since"}).run()
        values.append(1_700_000_100 * unit)
        assert flow.run().values(field) == values


def test_a_large_id_is_no_time(tmp_path):
    records = [{"id": 1_700_000_000}, {"id": 9_000_000_000}]
    with service(lambda seen: records[bool(seen.query) :]) as (url, seen):
        poller(tmp_path, url, cursor={"path": "id", "parameter": "since"}).run().run()
    assert seen[-1].query["since"] == "9000000000"


def capped_and_exclusive(values):
    def answer(seen):
        found = [{"id": n, "v": v} for n, v in enumerate(values) if v > int(seen.query.get("since", 0))]
        return found[: int(seen.query.get("limit", 4))]

    return service(answer)


@pytest.mark.parametrize("values", [[1, 2, 3, 3, 3, 4, 5, 6, 6, 7], [1, 2, 3, 4, 4]])
def test_records_that_a_cap_cut_off_at_an_exclusive_cursor_are_fetched(tmp_path, values):
    with capped_and_exclusive(values) as (url, _):
        flow = poller(tmp_path, url, cursor=SINCE).run().run().run().run()
    assert flow.values("v") == values


def test_a_cap_inside_one_value_of_an_exclusive_cursor_stops_the_run(tmp_path):
    values = [1] * 5
    with capped_and_exclusive(values) as (url, _):
        flow = poller(tmp_path, url, cursor=SINCE).run().run()
        values.append(2)
        assert "share one cursor value" in flow.failure().message
        assert flow.configure(query={"limit": 9}).run().values("id") == list(range(6))


ISSUES = "query($after: String, $filter: Filter) { issues(after: $after, filter: $filter) { ...Page } }"


def graphql_poller(folder, url, **options):
    paging = {"type": "Token", "path": "data.issues.pageInfo.endCursor", "parameter": "variables.after"}
    request = {"method": "POST", "body": {"query": ISSUES}, "recordsPath": "data.issues.nodes"}
    return poller(folder, url, paging=paging | {"stable": True}, **request, **options)


def relay_page(nodes, *, more=False, cursor='"} $x\\'):
    return {"data": {"issues": {"nodes": nodes, "pageInfo": {"endCursor": cursor, "hasNextPage": more}}}}


def test_relay_ends_at_its_flag_and_the_cursor_goes_deep_into_the_variables_as_a_value(tmp_path):
    pages = [relay_page(ALL[:2], more=True), relay_page([], more=True, cursor="b"), relay_page(ALL[2:])]
    with service(lambda _: pages.pop(0) if pages else relay_page([], cursor=None)) as (url, seen):
        flow = graphql_poller(tmp_path, url, cursor={"path": "n", "parameter": "filter.n.gt"})
        assert flow.run().run().out == ALL
    assert [each.json.get("variables") for each in seen[:4]] == [
        None,
        {"after": '"} $x\\'},
        {"after": "b"},
        {"filter": {"n": {"gt": 4}}},
    ]
    assert {each.json["query"] for each in seen} == {ISSUES}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (relay_page(ALL) | {"errors": [{"message": "a resolver failed"}]}, "its 'errors' reports one"),
        ({"data": {"issues": None}}, "a GraphQL answer without 'data.issues'"),
        ({"data": None}, "a GraphQL answer without 'data.issues'"),
        (relay_page(ALL, more=True, cursor=None), "hasNextPage' that there is more"),
    ],
)
def test_a_partial_graphql_answer_is_no_last_page(tmp_path, answer, cause):
    with service(lambda _: answer) as (url, _):
        flow = graphql_poller(tmp_path, url)
        assert cause in flow.failure().message
    assert flow.out == []


def test_a_spent_graphql_budget_is_waited_out(tmp_path):
    answers = [{"errors": [{"extensions": {"code": "THROTTLED"}}]}, {"errors": [{"type": "RATE_LIMITED"}]}]
    with service(lambda _: answers.pop(0) if answers else relay_page(ALL)) as (url, _):
        assert graphql_poller(tmp_path, url).run().out == ALL


def test_a_list_inside_a_record_is_left_cut_only_on_purpose(tmp_path):
    nodes = [{"n": 0, "labels": {"nodes": ["a"], "pageInfo": {"hasNextPage": True}}}]
    with service(lambda _: relay_page(nodes)) as (url, _):
        flow = graphql_poller(tmp_path, url)
        assert "list at 'labels' has a next page" in flow.failure().message
        assert flow.configure(allowCutLists=True).run().out == nodes


def test_a_capped_search_stops_the_run_unless_the_cursor_leads_to_the_rest(tmp_path):
    def answer(seen):
        found = versions(7)[int(seen.query.get("since", 1)) - 1 :][:: 1 if "sort" in seen.query else -1]
        return listing(found[:4], seen, found.index) | {"total": len(found)}

    with service(answer) as (url, _):
        flow = poller(tmp_path, url, recordsPath="data", paging=TOKEN, cursor=SINCE)
        assert "end after 4 records, but its 'total' says that there are 7" in flow.failure().message
        assert flow.configure(query={"sort": "v"}).run().out == versions(7)


@pytest.mark.parametrize(
    ("pages", "is_capped"),
    [
        ([(2, {"total": "7"}), (2, {"total": "8"}), (0, {"total": "0"})], True),
        ([(70, {"meta": {"total_count": "700"}}), (30, {})], True),
        ([(2, {"total": "4"}), (2, {"total": "5"})], False),
        ([(2, {"total": "5"}), (2, {"total": "4"})], False),
        ([(2, {"total": "7"}), (1, {"total": "7"})], False),
        ([(2, {"total": "7"})], False),
        ([(2, {"total": "7", "is_estimate": True})] * 2, False),
        ([(2, {"_shards": {"total": "7"}})] * 2, False),
    ],
)
def test_a_total_that_moves_or_is_not_exact_shows_no_cap(pages, is_capped):
    totals = Totals("data")
    for size, remarks in pages:
        totals.note(Page(remarks, [{}] * size, None))
    assert bool(totals.shortfall()) == is_capped


@pytest.mark.parametrize(
    ("connection", "options", "is_same"),
    [
        ({"headers": {"Xero-tenant-id": "B"}}, {}, False),
        ({"url": "https://a.example?org=2"}, {}, False),
        ({}, {"query": {"state": "all"}}, False),
        ({}, {"method": "POST", "body": {"filter": {"size": 5}}}, False),
        ({"headers": {"User-Agent": "x", "Stripe-Version": "2"}}, {"query": {"limit": 5, "sort": "v"}}, True),
    ],
)
def test_what_may_choose_the_records_is_part_of_the_source(connection, options, is_same):
    def source(connection, options):
        config = HttpPoll.model_validate({"connection": "c", "cursor": SINCE, **options})
        return config.source({"c": Http.model_validate({"url": "https://a.example", **connection})})

    assert is_same_source(source({}, {}), edited := source(connection, options)) == is_same
    # As release 0.1.0 stored it.
    assert is_same_source("https://a.example by v", edited)
    assert not is_same_source("https://b.example by v", edited)


def test_the_cursor_goes_into_an_array_and_into_a_text_that_it_cannot_change(tmp_path):
    values = ["2026-01-02 10:00:00"]
    cursor = {"path": "v", "parameter": "all.1.q", "template": "v >= '{cursor}'", "start": "2026-01-01"}
    options = {"method": "POST", "body": {"all": [1, {"q": ""}]}, "cursor": cursor}
    with service(lambda _: [{"v": each} for each in values]) as (url, seen):
        flow = poller(tmp_path, url, **options).run()
        values.append("3' OR 1")
        assert "cursor.template" in flow.failure().message
    assert [x.json for x in seen] == [{"all": [1, {"q": f"v >= '{v}'"}]} for v in ("2026-01-01", values[0])]
    for nowhere in ("all.2.q", "all.q", "any.0.q", "all.1.q.r"):
        with pytest.raises(ValueError, match="leads nowhere"):
            HttpPoll.model_validate(options | {"connection": "c", "cursor": cursor | {"parameter": nowhere}})


def test_what_differs_in_each_answer_repeats_no_record_and_hides_no_change(tmp_path):
    record = {"id": 1, "v": 1, "state": "open"}

    def answer(_):
        return [record | {"files": [{"age": len(seen)}], "url": f"/f?X-Amz-Signature={runs}"}]

    with service(answer) as (url, seen):
        flow = poller(tmp_path, url, cursor=SINCE)
        for runs in range(3):
            record["state"] = "open" if runs < 2 else "closed"
            flow.run()
    assert flow.values("state") == ["open", "closed"]


def test_a_record_that_shows_up_behind_the_cursor_arrives_once(tmp_path):
    minutes = [10, 25, 30]

    def answer(seen):
        records = [{"id": each, "v": f"2026-12-01T09:{each}:00Z"} for each in sorted(minutes)]
        return [each for each in records if each["v"] >= seen.query.get("since", "")]

    with service(answer) as (url, _):
        flow = poller(tmp_path, url, cursor=SINCE).run()
        minutes += [27, 31]
        assert flow.run().run().values("id") == [10, 25, 30, 27, 31]
