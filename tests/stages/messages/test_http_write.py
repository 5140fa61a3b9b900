import pytest

from tests.stages.messages.flows import numbered, writing
from tests.support.web import service


def writer(folder, url, records, **options):
    flow = writing(folder, "http.write", records, retry={"backoff": "1ms", "limit": 2}, **options)
    return flow.connect("http", {"url": url}, apiKey="hunter2")


@pytest.mark.parametrize(
    ("options", "bodies"),
    [
        ({"maxRecords": 2}, [b'[{"n":0},{"n":1}]', b'[{"n":2}]']),
        ({"recordsField": 'a"b'}, [b'{"a\\"b":[{"n":0},{"n":1},{"n":2}]}']),
        ({"format": "jsonl"}, [b'{"n":0}\n{"n":1}\n{"n":2}\n']),
        ({"format": "single", "concurrency": 3}, [b'{"n":0}', b'{"n":1}', b'{"n":2}']),
    ],
)
def test_formats(tmp_path, options, bodies):
    with service(lambda _: (204, {}, b"")) as (url, seen):
        assert writer(tmp_path, url, numbered(3), **options).run().totals.out == 3
    assert sorted(each.body for each in seen) == bodies
    assert seen[0].headers["X-API-Key"] == "hunter2" and "json" in seen[0].headers["Content-Type"]


def test_no_request_is_larger_than_the_limit(tmp_path):
    with service(lambda _: {}) as (url, seen):
        writer(tmp_path, url, numbered(400), maxRequestSize="1Ki").run()
    assert [record for each in seen for record in each.json] == numbered(400)
    assert 1010 < max(len(each.body) for each in seen) <= 1024


def test_a_refused_record_is_an_error_and_the_rest_arrive_in_order(tmp_path):
    taken, statuses = [], iter([503])

    def answer(seen):
        status = next(statuses, 422 if {"n": 5} in seen.json else 200)
        taken.extend(seen.json if status == 200 else [])
        return status, {}, b"n must not be 5"

    with service(answer) as (url, _):
        flow = writer(tmp_path, url, numbered(9)).run()
    assert taken == numbered(5) + numbered(6, 9)
    assert [(each["code"], each["record"]) for each in flow.errors] == [("Refused", {"n": 5})]
    assert flow.errors[0]["message"].endswith("422 Unprocessable Entity: n must not be 5")


@pytest.mark.parametrize(("status", "requests"), [(500, 3), (404, 1), (302, 1), (307, 1)])
def test_nothing_counts_as_written_without_a_success(tmp_path, status, requests):
    with (
        service(lambda _: {}) as (elsewhere, strayed),
        service(lambda _: (status, {"Location": elsewhere}, b"")) as (url, seen),
    ):
        flow = writer(tmp_path, url, numbered(3))
        assert flow.failure().reason == ("ServiceUnavailable" if status == 500 else "HttpFailed")
    assert (len(seen), strayed, flow.totals.out) == (requests, [], 0)


@pytest.mark.parametrize(
    ("answer", "condition"),
    [
        ({"ok": False, "error": "hunter2 is revoked"}, None),
        ({"items": ["x" * 100_000], "errors": True}, None),
        ((207, {}, {"numErrors": 1}), None),
        ([{"success": True}, {"success": False}], None),
        (b'<html><form><input name="p" type="password">', None),
        ({"taken": 2}, "taken < 3"),
        ((207, {}, {"results": [{"status": 201}, {"status": 400}]}), None),
        ({"partialSuccess": {"rejectedLogRecords": "1"}}, None),
        ((207, {}, {"data": [{"status": "success"}, {"status": "error"}, {"status": "success"}]}), None),
        ({"offsets": [{"error_code": None}, {"error_code": None}, {"error_code": 50003}]}, None),
    ],
    ids=range(10),
)
def test_a_failure_inside_an_answer_of_200_is_no_success(tmp_path, answer, condition):
    with service(lambda _: answer) as (url, _):
        flow = writer(tmp_path, url, numbered(3), failWhen=condition)
        report = flow.failure()
        assert (report.retryable, "hunter2" in report.message, flow.totals.out) == (True, False, 0)
        assert flow.configure(failWhen="false").run().totals.out == 3


@pytest.mark.parametrize(
    "answer", [None, b"ok", b"", {"errors": False, "failed": 0, "code": 0}, {"results": [{"status": 201}]}]
)
def test_a_receipt_or_an_echo_of_the_record_is_a_success(tmp_path, answer):
    with service(lambda seen: seen.json | {"id": 1} if answer is None else answer) as (url, _):
        flow = writer(tmp_path, url, [{"status": "failed", "error": "disk full"}], format="single")
        assert flow.run().totals.out == 1


def test_an_echo_of_many_records_is_a_success(tmp_path):
    with service(lambda seen: {"data": seen.json[::-1]}) as (url, _):
        records = [{"status": "failed", "error": f"disk {n} is full"} for n in range(3)]
        assert writer(tmp_path, url, records).run().totals.out == 3
