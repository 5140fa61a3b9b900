import itertools
import sys
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition

from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.kafka.config import Kafka
from tests.stages.messages.flows import numbered, reading, serving_context, writing
from tests.stages.messages.mock_kafka import Cluster, front
from tests.support.chaos import Chaos
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("kafka")
PRODUCE = 0


@pytest.fixture
def kafka():
    with closing(Cluster()) as cluster:
        cluster.create("t", 4)
        yield cluster


def reader(folder, kafka, **options):
    return reading(folder, "kafka.read", topic="t", **options).connect("kafka", {"brokers": [kafka.broker]})


def writer(folder, kafka, records, **options):
    flow = writing(folder / "writer", "kafka.write", records, topic="t", **options)
    return flow.connect("kafka", {"brokers": [kafka.broker]})


def test_records_keys_and_headers_survive_the_round_trip(tmp_path, kafka):
    line = '{"id":"%s","amount":12345678901234567890.123,"note":"å\\n","h":{"trace":"x"}}'
    written = writer(tmp_path, kafka, [line % key for key in "aba"], keyField="id", headersField="h").run()
    envelope = {name: name for name in ("key", "headers", "topic", "partition", "offset")}
    flow = reader(
        tmp_path, kafka, envelope=envelope, columnTypes=[{"name": "amount", "type": "VARCHAR"}]
    ).run()
    # Java's client puts "a" and "b" in partition 0 of 4.
    assert [(each["key"], each["partition"], each["offset"]) for each in flow.out] == [
        ("a", 0, 0),
        ("b", 0, 1),
        ("a", 0, 2),
    ]
    first = flow.out[0]
    assert (first["amount"].rstrip("0"), first["note"]) == ("12345678901234567890.123", "å\n")
    assert (first["headers"], first["topic"]) == ({"trace": "x"}, "t")
    assert (written.grant().plan.guarantee, flow.grant().plan.guarantee) == ("AtLeastOnce", "ExactlyOnce")


def test_each_run_reads_what_is_new_and_a_bad_message_is_an_error_with_its_place(tmp_path, kafka):
    kafka.send("t", [{"n": 0}, b"{oops", {"n": 1}], partition=2)
    flow = reader(tmp_path, kafka).run()
    kafka.send("t", numbered(2, 4), partition=1)
    assert flow.run().run().values() == [0, 1, 2, 3]
    assert [(each["metadata"]["source"], each["record"]) for each in flow.errors] == [
        ("t/2@1", {"text": "{oops"})
    ]


@pytest.mark.parametrize(("tombstones", "expected"), [("Keep", [1, None]), ("Skip", [1])])
def test_a_tombstone(tmp_path, kafka, tombstones, expected):
    kafka.send("t", [{"n": 1}, None], key="k")
    flow = reader(tmp_path, kafka, tombstones=tombstones, envelope={"key": "key"}).run().run()
    assert flow.out == [{"n": n, "key": "k"} for n in expected]


def test_latest_is_settled_by_the_first_run(tmp_path, kafka):
    kafka.send("t", numbered(3))
    flow = reader(tmp_path, kafka, startFrom="Latest").run()
    kafka.send("t", numbered(3, 5), partition=3)
    assert flow.run().values() == [3, 4]


def test_a_time_after_the_last_message_starts_at_the_end(tmp_path, kafka):
    kafka.send("t", numbered(2), timestamp=1_700_000_000_000)
    flow = reader(tmp_path, kafka, startFrom="2026-01-01", envelope={"timestamp": "at"}).run()
    kafka.send("t", numbered(2, 4), timestamp=1_790_000_000_000)
    assert flow.run().out == [{"n": n, "at": "2026-09-21T14:13:20Z"} for n in (2, 3)]


def test_a_partition_that_is_added_is_read_from_its_beginning(tmp_path, kafka):
    flow = reader(tmp_path, kafka, startFrom="Latest", follow=True, discoveryInterval="1s")
    with flow.running():
        eventually(lambda: flow.state.sequence, interval=0.02)
        # The mock cluster has no other way to add partitions.
        kafka.do("topic_delete", "t")
        kafka.create("t", 6)
        kafka.send("t", numbered(3), partition=5)
        eventually(lambda: flow.values() == [0, 1, 2])


@pytest.mark.parametrize("follow", [False, True])
def test_retention_removes_messages_that_were_not_read(tmp_path, kafka, follow):
    kafka.send("t", numbered(2))
    flow = reader(tmp_path, kafka).run()
    kafka.send("t", numbered(2, 5))
    kafka.send("t", numbered(5, 7))
    kafka.remove_before("t", 5)
    report = flow.configure(follow=follow).failure()
    assert (report.reason, report.retryable) == ("DataGap", False)
    assert "t/0: the messages from offset 2 to 4 were removed" in report.message
    assert flow.configure(follow=False, onGap="Skip").run().values() == [0, 1, 5, 6]
    assert "offset 2 to 4" in flow.state.warnings[0]


def test_retention_overtakes_a_running_reader(tmp_path, kafka):
    flow = reader(tmp_path, kafka, follow=True)
    with flow.running("Failed") as report:
        eventually(lambda: flow.state.sequence)
        kafka.do("push_request_errors", 1, 200, *[KafkaError.NOT_LEADER_FOR_PARTITION] * 200)
        kafka.send("t", numbered(3))
        kafka.send("t", numbered(3, 5))
        kafka.remove_before("t", 3)
        kafka.do("clear_request_errors", 1)
        assert "from offset 0 to 2 were removed" in report.result(60).message
    assert flow.out == []


def test_the_topic_is_made_anew_or_the_connection_leads_to_another_cluster(tmp_path, kafka):
    kafka.send("t", numbered(3))
    flow = reader(tmp_path, kafka).run()
    kafka.do("topic_delete", "t")
    assert "the topic does not exist" in flow.failure().message
    kafka.create("t", 4)
    assert "ends at offset 0, but was read up to 3" in flow.failure().message
    with closing(Cluster()) as other:
        other.create("t")
        other.send("t", numbered(9))
        assert "another cluster" in flow.connect("kafka", {"brokers": [other.broker]}).failure().message
        assert len(flow.run(reset=True).out) == 12


def test_lag_is_the_age_of_what_is_unread_and_the_group_gets_the_offsets(tmp_path, kafka):
    kafka.send("t", numbered(10_050), timestamp=int((time.time() - 3600) * 1000))
    flow = reader(tmp_path, kafka, follow=True, rateLimit=1000, consumerGroup="watched")
    with flow.running():
        assert eventually(lambda: flow.state.lag_seconds) >= 3600
    with flow.configure(rateLimit=None).running():
        eventually(lambda: flow.totals.out == 10_050 and flow.state.lag_seconds == 0)
    with Consumer({**kafka.settings, "group.id": "watched"}) as consumer:
        assert consumer.committed([TopicPartition("t", 0)], 30)[0].offset == 10_050


def test_rescaling_loses_and_repeats_nothing(tmp_path, kafka):
    flow, count = reader(tmp_path, kafka), itertools.count()
    for instances in (1, 3, 2, 5, 1):
        for partition in range(4):
            kafka.send("t", [{"n": next(count)} for _ in range(3)], partition=partition)
        flow.run(instances=instances)
    assert sorted(flow.values()) == list(range(60))


@pytest.mark.slow
def test_kills_freezes_and_rescaling_lose_and_repeat_nothing(tmp_path, kafka):
    flow, count = reader(tmp_path, kafka, follow=True), itertools.count()

    def feed():
        for partition in range(4):
            kafka.send("t", [{"n": next(count)} for _ in range(5)], partition=partition)

    chaos = Chaos(flow, feed, seed=1, most_instances=2)
    chaos.torment(kills=1)
    chaos.finish(flow.configure(follow=False).pipeline)
    assert sorted(flow.values()) == list(range(next(count)))
    assert chaos.kills >= 10 and chaos.faults["rescale"]


def test_a_message_that_is_too_large_or_refused_is_an_error_and_the_rest_are_sent(tmp_path, kafka):
    records = [{"n": n, "text": "x" * (5000 if n == 2 else 1)} for n in range(6)]
    kafka.do("push_request_errors", PRODUCE, 1, KafkaError.INVALID_RECORD)
    flow = writer(tmp_path, kafka, records, maxMessageSize="2Ki").run()
    assert [(each["code"], each["record"]["n"]) for each in flow.errors] == [("TooLarge", 2)]
    assert sorted(reader(tmp_path, kafka).run().values()) == [0, 1, 3, 4, 5]


@pytest.mark.parametrize("answers", [[KafkaError.MSG_SIZE_TOO_LARGE], [KafkaError.INVALID_RECORD, 0] * 3])
def test_a_key_ends_on_its_last_value_when_a_refused_set_is_sent_again(tmp_path, kafka, answers):
    records = [{"n": n, "k": str(n % 7), "text": "x" * 100} for n in range(100)]
    kafka.do("push_request_errors", PRODUCE, len(answers), *answers)
    flow = writer(tmp_path, kafka, records, keyField="k", maxMessageSize="2Ki").run()
    arrived = reader(tmp_path, kafka).run().out
    assert ({each["n"] for each in arrived}, flow.errors) == (set(range(100)), [])
    assert {each["k"]: each["n"] for each in arrived} == {each["k"]: each["n"] for each in records}


def test_nothing_counts_as_written_unless_the_broker_has_it(tmp_path, kafka):
    kafka.do("push_request_errors", PRODUCE, 4, *[KafkaError.TOPIC_AUTHORIZATION_FAILED] * 4)
    flow = writer(tmp_path, kafka, numbered(3))
    assert "cannot write to the topic 't' (Connection 'c'): access to the topic" in flow.failure().message
    assert flow.totals.out == 0


def test_the_brokers_go_away_and_return(tmp_path, kafka):
    flow = reader(tmp_path, kafka, follow=True, discoveryInterval="100ms")
    flow.connect("kafka", {"brokers": [kafka.broker], "timeout": "2s"})
    with flow.running("Failed") as report:
        eventually(lambda: flow.state.sequence)
        kafka.do("broker_set_down", 1)
        assert (report.result(60).reason, report.result().retryable) == ("ConnectFailed", True)
        assert "no answer came within 2s" in report.result().message
    kafka.do("broker_set_up", 1)
    kafka.send("t", numbered(2))
    assert flow.connect("kafka", {"brokers": [kafka.broker]}).configure(follow=False).run().values() == [0, 1]


def test_tls_with_a_client_certificate_and_sasl(tmp_path, kafka, authority, capfd):
    with front(kafka, serving_context(authority, mutual=True), ("ada", "hunter2")) as broker:
        config = {"brokers": [broker], "tls": True, "saslMechanism": "PLAIN", "username": "ada"}
        trusting = {**config, "caCertificate": authority.pem}
        secrets = {"password": "hunter2\n", **authority.client}
        writer(tmp_path, kafka, numbered(1)).connect("kafka", trusting, **secrets).run()
        flow = reader(tmp_path, kafka)
        assert flow.connect("kafka", trusting, **secrets).run().values() == [0]
        assert "TLS failed" in flow.connect("kafka", config, **secrets).failure().message
        refused = flow.connect("kafka", trusting, **secrets | {"password": "hunter3"}).failure().message
        assert "the login was refused" in refused
    assert "hunter" not in refused + "".join(capfd.readouterr())


def test_a_password_for_another_machine_needs_a_broker_that_the_system_trusts(
    tmp_path, kafka, authority, monkeypatch
):
    monkeypatch.setattr("headrace.plugin.tls.is_loopback", lambda _: False)
    with front(kafka, serving_context(authority), ("ada", "hunter2")) as broker:
        config = {"brokers": [broker], "saslMechanism": "PLAIN", "username": "ada"}
        flow = reader(tmp_path, kafka).connect("kafka", config, password="hunter2")
        assert "tls: false" in flow.failure().message
        (tmp_path / "trusted.pem").write_text(authority.pem)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
        assert flow.run().values() == []


def test_topics_are_discovered(kafka):
    kafka.create("other")
    config = Kafka(brokers=[kafka.broker])
    assert [each.name for each in config.discover(OpenConnection("c", config, {}, None), "o*")] == ["other"]


def test_a_missing_driver_names_its_extra(tmp_path, kafka, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    report = reader(tmp_path, kafka).failure()
    assert (report.reason, report.retryable) == ("DriverMissing", False)
    assert "pip install 'headrace[kafka]'" in report.message


def test_a_field_of_the_envelope_may_be_declared_as_a_mask_advises(tmp_path, kafka):
    writer(tmp_path, kafka, [{"id": "a"}], keyField="id").run()
    flow = reader(tmp_path, kafka, envelope={"key": "k"}, columnTypes=[{"name": "k", "type": "VARCHAR"}])
    assert flow.run().out == [{"id": "a", "k": "a"}]


@pytest.mark.parametrize(
    ("type_", "config"),
    [
        ("select", {"drop": ["other"]}),
        ("filter", {"where": "k <> ''"}),
        ("dedupe", {"keys": ["at"]}),
        ("sql", {"query": "SELECT k, n FROM it"}),
    ],
)
def test_a_tombstone_stays_one(tmp_path, kafka, type_, config):
    kafka.create("copy", 1)
    kafka.send("t", [{"n": 1, "other": 1}, None, {"n": None, "other": 1}], key="k")
    flow = reader(tmp_path, kafka, envelope={"key": "k", "offset": "at"})
    writing = {"connection": "c", "topic": "copy", "keyField": "k"}
    flow.pipeline["stages"][1:2] = [
        {"name": "between", "type": type_, "inputs": ["it"], "config": config},
        {"name": "copy", "type": "kafka.write", "inputs": ["between"], "config": writing},
    ]
    flow.run()
    copy = (
        reader(tmp_path / "copy", kafka, format="text", envelope={"key": "k"})
        .configure(topic="copy", tombstones="Keep")
        .run()
    )
    assert [(each["k"], each["message"] is None) for each in copy.out] == [
        ("k", False),
        ("k", True),
        ("k", False),
    ]


def test_a_tombstone_becomes_a_record_of_nulls_only_if_that_is_stated(tmp_path, kafka):
    kafka.send("t", [{"n": 1}, None], key="k")
    flow = reader(tmp_path, kafka)
    assert "tombstones: Skip" in flow.failure().message
    assert flow.configure(tombstones="Skip").run().values() == [1]
