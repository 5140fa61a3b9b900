import time
from email.utils import formatdate

import pytest

from headrace.stages.http.client import asked_wait
from tests.streams.flows import numbered, reading, serving_context
from tests.streams.web import service
from tests.support.waiting import eventually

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
        ({"type": "Page", "parameter": "p"}, lambda seen: page_at(int(seen.query["p"]) * 2 - 2), 4),
        ({"type": "Offset", "parameter": "o"}, lambda seen: page_at(int(seen.query["o"])), 4),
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
    assert [each.json for each in seen] == [{"q": "x", "from": at} for at in (0, 3, 5)]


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
        (b"<html>hunter2", "page 1 is not valid JSON at line 1, column 1"),
        ({"error": "hunter2"}, "page 1 is JSON without the recordsPath 'items'"),
        (b" " * 2000, "larger than maxResponseSize"),
        ((429, {"Retry-After": "86400"}, b""), "asks for a longer wait than retry.maxWait"),
    ],
    ids=range(5),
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
