import json
import threading
import uuid

import pytest
from aiormq import spec
from pamqp import encode

from headrace.analysis.validate import validate_pipeline
from headrace.api.pipeline import PipelineSpec
from headrace.engines.standard.run import run_engine
from headrace.stages.connectors.amqp.client import queue_exists
from tests.stages.messages.flows import masked, numbered, reading, writing
from tests.stages.messages.rabbit import PASSWORD, broker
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
    records += [{"n": 6, "to": "eu.a", "h": {"CC": "bob"}}]
    options = {"exchange": "amq.topic", "keyField": "to", "headersField": "h", "maxMessageSize": "1Ki"}
    written = writer(tmp_path, rabbit, records, **options).run()
    assert {each["record"]["n"]: each["code"] for each in written.errors} == {
        1: "Unroutable", 2: "KeyInvalid", 4: "TooLarge", 5: "HeadersInvalid", 6: "HeadersInvalid"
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


def failing(flow):
    """Until the test mends it, a message that is not JSON fails each run before it commits."""
    flow.pipeline["stages"][0]["onError"] = "Fail"
    flow.job["checkpointInterval"] = "1h"
    return flow


def mended(flow):
    del flow.pipeline["stages"][0]["onError"]
    return flow.configure(follow=False)


@pytest.mark.parametrize(
    ("follow", "tries", "count", "arguments"),
    [(False, 23, 5, {}), (True, 7, 700, {"x-delivery-limit": 2}), (False, 7, 700, {"x-delivery-limit": 2})],
)
def test_retries_outlast_the_delivery_limit_of_a_quorum_queue(
    tmp_path, rabbit, follow, tries, count, arguments
):
    rabbit.declare(queue := uuid.uuid4().hex, **{"x-queue-type": "quorum"}, **arguments)
    rabbit.send(queue, [b"{oops", *numbered(count)])
    options = {"follow": follow, "prefetch": 1000 if follow else 300, "envelope": {"routingKey": "key"}}
    flow = failing(reader(tmp_path, rabbit, queue=queue, **options))
    for _ in range(tries):
        flow.failure()
    rabbit.send(queue, numbered(count, count + 2))
    assert mended(flow).run().out == [{"n": n, "key": queue} for n in range(count + 2)]
    assert (len(flow.errors), rabbit.waiting(queue), rabbit.waiting(f"headrace.held.{queue}")) == (1, 0, 0)


@pytest.mark.parametrize("follow", [False, True])
def test_a_run_that_holds_messages_delivers_them_in_order(tmp_path, rabbit, follow):
    rabbit.declare(queue := uuid.uuid4().hex, **{"x-queue-type": "quorum"})
    rabbit.send(queue, [b"{oops", *numbered(20)])
    flow = failing(reader(tmp_path, rabbit, queue=queue, prefetch=30))
    for _ in range(2):
        flow.failure()
    rabbit.send(queue, numbered(20, 40))
    if follow:
        with mended(flow).configure(follow=True).running():
            eventually(lambda: len(flow.out) >= 40)
    else:
        mended(flow).run()
    assert (flow.values(), rabbit.waiting(f"headrace.held.{queue}")) == (list(range(40)), 0)


def test_a_user_who_may_not_hold_messages_stops_short_of_the_limit(tmp_path, rabbit):
    rabbit.declare("own", **{"x-queue-type": "quorum"})
    rabbit.send("own", [b"{oops", *numbered(3)])
    flow = failing(connected(reader(tmp_path, rabbit, queue="own"), rabbit, username="reader"))
    reports = [flow.failure() for _ in range(11)]
    assert ["onRedelivery: Leave" in each.message for each in reports] == [False] * 10 + [True]
    assert not reports[-1].retryable
    assert mended(flow).configure(onRedelivery="Leave").run().values() == [0, 1, 2]


def test_no_timestamp_or_binary_property_blocks_the_queue(tmp_path, rabbit, queue, monkeypatch):
    second = 1_767_225_600
    counts = [second, second * 10**3, second * 10**6, second * 10**9, 2**64 - 1]
    with monkeypatch.context() as patched:
        # pamqp would refuse to send them.
        patched.setitem(encode.METHODS, "timestamp", lambda count: count.to_bytes(8))
        patched.setitem(encode.METHODS, "shortstr", lambda text: bytes([len(text)]) + text.encode("latin-1"))
        patched.setattr(encode, "short_string", encode.METHODS["shortstr"])
        for count in counts:
            properties = spec.Basic.Properties(timestamp=count, correlation_id="\xff", headers={"\xfe": 1})
            rabbit.do(
                lambda channel, p=properties: channel.basic_publish(b"{}", routing_key=queue, properties=p)
            )
    flow = reader(tmp_path, rabbit, queue=queue, envelope={"timestamp": "at", "headers": "headers"}).run()
    assert [each[:19] for each in flow.values("at")] == ["2026-01-01T00:00:00"] * 4 + ["2554-07-21T23:34:33"]
    assert flow.values("headers") == [{"\\xfe": 1}] * 5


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
    flow = connected(writer(tmp_path, rabbit, numbered(5), queue="small"), rabbit, timeout="2s")
    assert "a queue may be full" in flow.failure().message
    assert flow.totals.out == 0


def test_a_writer_waits_for_room_in_a_queue_that_is_being_read(tmp_path, rabbit):
    rabbit.declare("bounded", **{"x-max-length": 10, "x-overflow": "reject-publish"})
    taken = []

    async def take(channel):
        while isinstance(
            (message := await channel.basic_get("bounded", no_ack=True)).delivery, spec.Basic.GetOk
        ):
            taken.append(json.loads(message.body))
        return len(taken) >= 50

    with writer(tmp_path, rabbit, numbered(50), queue="bounded").running("Succeeded") as report:
        eventually(lambda: rabbit.waiting("bounded") == 10)
        eventually(lambda: (report.done(), rabbit.do(take))[0])
    # Those that overtook one which was turned away come again after it.
    assert list({each["n"]: None for each in reversed(taken)})[::-1] == list(range(50))


def test_a_binding_that_is_replaced_is_removed(tmp_path, rabbit, queue):
    def keys_after(*patterns):
        flow.configure(bindings=[{"exchange": "amq.topic", "routingKey": each} for each in patterns]).run()
        before = len(flow.out)
        for key in ("x.eu", "x.us"):
            rabbit.do(
                lambda channel, k=key: channel.basic_publish(b"{}", exchange="amq.topic", routing_key=k)
            )
        return flow.run().values("key")[before:]

    flow = reader(tmp_path, rabbit, queue=queue, envelope={"routingKey": "key"})
    assert keys_after("x.#") == ["x.eu", "x.us"]
    assert keys_after("x.eu") == ["x.eu"]
    assert keys_after() == ["x.eu"]


def preview(flow, records):
    launch = flow.grant()
    launch = launch.but(plan=launch.plan.but(sample=records))
    assert run_engine(launch, flow.store, flow.mounts, threading.Event()).outcome == "Succeeded"


def test_a_preview_neither_declares_nor_binds_and_takes_only_its_sample(tmp_path, rabbit):
    options = {"queue": "previewed", "declare": "Quorum", "bindings": [{"exchange": "amq.fanout"}]}
    preview(reader(tmp_path / "first", rabbit, **options), 2)
    assert not rabbit.do(lambda channel: queue_exists(channel, "previewed"))
    rabbit.declare("previewed", **{"x-queue-type": "quorum"})
    rabbit.send("previewed", numbered(20))
    for number in range(4):
        preview(reader(tmp_path / str(number), rabbit, follow=True, **options), 2)
    rabbit.do(lambda channel: channel.basic_publish(b"{}", exchange="amq.fanout"))
    eventually(lambda: (rabbit.waiting("previewed"), rabbit.waiting("headrace.held.previewed")) == (18, 2))
    assert reader(tmp_path / "run", rabbit, **options).run().values() == list(range(20))


def test_a_password_for_another_machine_is_not_sent_to_a_plain_port(tmp_path, rabbit, queue, monkeypatch):
    monkeypatch.setattr("headrace.plugin.tls.is_loopback", lambda _: False)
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


def test_two_stages_cannot_share_a_queue(tmp_path):
    pipeline = reading(tmp_path, "amqp.read", connection="c", queue="q").pipeline
    pipeline["stages"].append(pipeline["stages"][0] | {"name": "twin"})
    pipeline["stages"][1]["inputs"].append("twin")
    assert [each.code for each in validate_pipeline(PipelineSpec.model_validate(pipeline))] == ["QueueTaken"]


def test_a_queue_is_not_told_to_read_all(tmp_path):
    pipeline = reading(tmp_path, "amqp.read", connection="c", queue="q").pipeline
    pipeline["stages"][1]["config"]["mode"] = "Replace"
    (found,) = validate_pipeline(PipelineSpec.model_validate(pipeline))
    assert (found.code, "read: All" in found.message) == ("OnlyNewRecords", False)


@pytest.mark.parametrize(
    ("bad", "options"),
    [
        (b'{"email": "ada@x', {}),
        (b'{"email": "ada@x"}', {"columnTypes": [{"name": "email", "type": "INTEGER"}]}),
    ],
)
def test_a_message_of_which_an_error_record_would_keep_nothing_stays_in_its_queue(
    tmp_path, rabbit, queue, bad, options
):
    rabbit.send(queue, [bad])
    flow = masked(reader(tmp_path, rabbit, queue=queue, **options))
    report = flow.failure()
    assert (report.reason, "ada@x" in report.message) == ("BadRecord", False)
    assert "onError: Discard" in report.message
    eventually(lambda: rabbit.waiting(queue) == 1)
    flow.pipeline["stages"][0]["onError"] = "Discard"
    rabbit.send(queue, [{"n": 1, "email": 7}])
    assert (flow.run().out, flow.errors) == ([{"n": 1, "email": "hidden"}], [])
