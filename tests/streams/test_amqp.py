import uuid

import pytest

from tests.streams.flows import numbered, reading, writing
from tests.streams.rabbit import PASSWORD, broker
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("rabbitmq")


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory, authority):
    with broker(tmp_path_factory.mktemp("rabbit"), authority) as started:
        yield started


@pytest.fixture
def queue(rabbit):
    rabbit.declare(name := uuid.uuid4().hex)
    return name


def connected(flow, rabbit, password=PASSWORD, secrets=(), **config):
    config = {"host": "127.0.0.1", "port": rabbit.port, "username": "ada", **config}
    return flow.connect("amqp", config, password=f"{password}\n", **dict(secrets))


def reader(folder, rabbit, **options):
    return connected(reading(folder, "amqp.read", **options), rabbit)


def writer(folder, rabbit, records, **options):
    return connected(writing(folder / "writer", "amqp.write", records, **options), rabbit)


def test_keys_and_headers_survive_an_exchange_and_what_it_cannot_take_is_an_error(tmp_path, rabbit):
    flow = reader(
        tmp_path,
        rabbit,
        queue="bound",
        declare="Quorum",
        bindings=[{"exchange": "amq.topic", "routingKey": "eu.*"}],
        envelope={"routingKey": "key", "headers": "headers"},
    ).run()
    records = [
        {"n": n, "to": to, "h": {"trace": "å"}} for n, to in enumerate(["eu.a", "us.a", "e" * 256, "eu.b"])
    ]
    records += [{"n": 4, "to": "eu.a", "text": "x" * 2000}, {"n": 5, "to": "eu.a", "h": {"x" * 129: "y"}}]
    options = {"exchange": "amq.topic", "keyField": "to", "headersField": "h", "maxMessageSize": "1Ki"}
    written = writer(tmp_path, rabbit, records, **options).run()
    assert {each["record"]["n"]: each["code"] for each in written.errors} == {
        1: "Unroutable", 2: "KeyInvalid", 4: "TooLarge", 5: "HeadersInvalid"
    }  # fmt: skip
    assert [(each["n"], each["key"], each["headers"]) for each in flow.run().out] == [
        (0, "eu.a", {"trace": "å"}),
        (3, "eu.b", {"trace": "å"}),
    ]
    assert flow.grant().plan.guarantee == written.grant().plan.guarantee == "AtLeastOnce"


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_run_that_commits_only_at_its_end_takes_more_than_the_prefetch_in_order(tmp_path, rabbit, kind):
    rabbit.declare(kind, **{"x-queue-type": kind})
    writer(tmp_path, rabbit, numbered(1200), queue=kind).run()
    flow = reader(tmp_path, rabbit, queue=kind, prefetch=500)
    flow.pipeline["stages"][1]["config"]["mode"] = "Replace"
    assert flow.run().values() == list(range(1200))
    assert flow.run().totals.in_ == 1200


def test_follow_acknowledges_as_it_goes_and_a_stop_repeats_nothing(tmp_path, rabbit, queue):
    flow = reader(tmp_path, rabbit, queue=queue, follow=True, prefetch=10)
    rabbit.send(queue, [b"{oops", *numbered(100)])
    with flow.running():
        eventually(lambda: len(flow.out) > 20, interval=0.01)
    assert flow.configure(follow=False).run().values() == list(range(100))
    assert (len(flow.errors), rabbit.waiting(queue)) == (1, 0)


def test_a_run_that_fails_leaves_its_messages_in_the_queue(tmp_path, rabbit, queue):
    rabbit.send(queue, [*numbered(3), b"{oops"])
    flow = reader(tmp_path, rabbit, queue=queue, envelope={"redelivered": "again"})
    flow.pipeline["stages"][0]["onError"] = "Fail"
    flow.job["checkpointInterval"] = "1h"
    flow.failure()
    eventually(lambda: rabbit.waiting(queue) == 4)
    del flow.pipeline["stages"][0]["onError"]
    assert flow.run().out == [{"n": n, "again": True} for n in range(3)]


def test_the_queue_is_deleted_under_a_reader_and_a_writer(tmp_path, rabbit, queue):
    flow = reader(tmp_path, rabbit, queue=queue, follow=True)
    rabbit.send(queue, numbered(1))
    with flow.running("Failed") as report:
        eventually(lambda: flow.out and flow.state.lag_seconds == 0)
        rabbit.do(lambda channel: channel.queue_delete(queue))
        assert report.result(60).retryable and f"cannot read the queue '{queue}'" in report.result().message
    for target in ("queue", "exchange"):
        message = writer(tmp_path, rabbit, numbered(3), **{target: queue}).failure().message
        assert f"cannot write to the {target} '{queue}' (Connection 'c'): it does not exist" in message


def test_nothing_counts_as_written_unless_the_broker_confirms_it(tmp_path, rabbit):
    rabbit.declare("small", **{"x-max-length": 1, "x-overflow": "reject-publish"})
    flow = writer(tmp_path, rabbit, numbered(5), queue="small")
    assert "a queue may be full" in flow.failure().message
    assert flow.totals.out == 0


def test_a_password_for_another_machine_is_not_sent_to_a_plain_port(tmp_path, rabbit, queue, monkeypatch):
    monkeypatch.setattr("headrace.stages.tls.is_loopback", lambda _: False)
    rabbit.send(queue, numbered(1))
    flow = reader(tmp_path, rabbit, queue=queue)
    assert "tls: false" in flow.failure().message
    assert connected(flow, rabbit, tls=False).run().values() == [0]


def test_tls_logins_and_the_check(tmp_path, rabbit, queue, authority, capfd):
    rabbit.send(queue, numbered(1))
    flow = reader(tmp_path, rabbit, queue=queue)
    tls = {"tls": True, "port": rabbit.tls_port, "secrets": authority.client}
    assert connected(flow, rabbit, caCertificate=authority.pem, **tls).run().values() == [0]
    opened = flow.opened()
    assert [each.detail[:10] for each in opened.config.check(opened)] == ["RabbitMQ 4"]
    for options, cause in [
        (tls, "TLS failed"),
        ({"password": "hunter3"}, "the login was refused"),
        ({"virtualHost": "other"}, "check virtualHost"),
    ]:
        report = connected(flow, rabbit, **options).failure()
        assert report.reason == "ConnectFailed" and cause in report.message
        assert "hunter" not in report.message + "".join(capfd.readouterr())
