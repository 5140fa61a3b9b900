import hashlib
import json
import threading
import time
import uuid
from contextlib import contextmanager

import boto3
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.stages.connectors.kinesis import origin
from headrace.stages.connectors.kinesis.aggregates import unpacked
from tests.stages.messages.flows import numbered, reading, serving_context
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("moto")
REGION = "eu-north-1"
KEYS = {"accessKeyId": "ada", "secretAccessKey": "hunter2"}
MAGIC = b"\xf3\x89\x9a\xc2"


@contextmanager
def moto_server(tls=None):
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    server = make_server("127.0.0.1", 0, create_backend_app("kinesis"), threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture(scope="module")
def amazon():
    with pytest.MonkeyPatch.context() as patch, moto_server() as endpoint:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setattr(origin, "_PAUSE_SECONDS", 0.01)
        yield boto3.Session(*KEYS.values(), None, REGION).client("kinesis", endpoint_url=endpoint)


class Stream:
    def __init__(self, client, shards):
        self.client, self.name = client, uuid.uuid4().hex
        client.create_stream(StreamName=self.name, ShardCount=shards)

    @property
    def inside(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.kinesis.models import kinesis_backends

        return kinesis_backends[DEFAULT_ACCOUNT_ID][REGION].streams[self.name]

    def send(self, records, keys="abcdefg"):
        entries = [
            {
                "Data": each if isinstance(each, bytes) else json.dumps(each),
                "PartitionKey": keys[at % len(keys)],
            }
            for at, each in enumerate(records)
        ]
        self.client.put_records(StreamName=self.name, Records=entries)

    def reshard(self, call, **options):
        """moto moves records to the new shards and goes on writing to closed ones. Kinesis does neither."""
        stream = self.inside
        kept = [(each, each.records) for each in stream.shards.values()]
        for shard, _ in kept:
            shard.records = {}
        getattr(self.client, call)(StreamName=self.name, **options)
        for shard, records in kept:
            shard.records = records
        stream.shards = dict(sorted(stream.shards.items(), key=lambda each: not each[1].is_open))

    def reader(self, folder, **options):
        flow = reading(folder, "kinesis.read", stream=self.name, **options)
        return flow.connect("kinesis", {"region": REGION, "endpoint": self.client.meta.endpoint_url}, **KEYS)


def shard(number):
    return f"shardId-{number:012}"


def test_each_run_reads_what_is_new_and_a_bad_record_is_an_error_with_its_place(tmp_path, amazon):
    stream = Stream(amazon, 1)
    stream.send([{"n": 0}, b"{oops", {"n": 1}])
    flow = stream.reader(tmp_path, envelope={"key": "key", "sequence": "sequence"}).run()
    stream.send(numbered(2, 3))
    assert [tuple(each.values()) for each in flow.run().run().out] == [
        (0, "a", "1"),
        (1, "c", "3"),
        (2, "a", "4"),
    ]
    assert [each["metadata"]["source"] for each in flow.errors] == [f"{shard(0)}@2"]
    assert flow.grant().plan.guarantee == "ExactlyOnce"


def test_latest_is_settled_by_the_first_run(tmp_path, amazon):
    stream = Stream(amazon, 2)
    stream.send(numbered(5))
    flow = stream.reader(tmp_path, startFrom="Latest").run()
    stream.send(numbered(5, 10))
    assert sorted(flow.run().values()) == [5, 6, 7, 8, 9]


def test_a_split_and_a_merge_keep_each_keys_order(tmp_path, amazon, monkeypatch):
    # Several pages to a shard, so that a child that did not wait would overtake its parent.
    monkeypatch.setattr(origin.Client.records, "__defaults__", (4,))
    stream = Stream(amazon, 1)
    stream.send(numbered(7))
    flow = stream.reader(tmp_path, envelope={"key": "key", "shard": "shard"}).run()
    stream.send(numbered(7, 21))
    stream.reshard("split_shard", ShardToSplit=shard(0), NewStartingHashKey=str(2**127))
    stream.send(numbered(21, 42))
    stream.reshard("merge_shards", ShardToMerge=shard(1), AdjacentShardToMerge=shard(2))
    stream.send(numbered(42, 49))
    assert set(flow.run().run().values("shard")) == set(map(shard, range(4)))
    for first, key in enumerate("abcdefg"):
        assert [each["n"] for each in flow.out if each["key"] == key] == list(range(first, 49, 7))


def test_follow_finds_new_shards_and_remembers_an_ended_one_that_expires(tmp_path, amazon, monkeypatch):
    stream, records = Stream(amazon, 1), origin.Client.records

    def ending_as_kinesis_does(client, name, which, *rest):
        page = records(client, name, which, *rest)
        return page if stream.inside.shards[which].is_open else page | {"NextShardIterator": None}

    flow = stream.reader(tmp_path, follow=True, pollInterval="20ms")
    stream.send(numbered(7))
    with flow.running():
        eventually(lambda: len(flow.out) == 7)
        stream.reshard("split_shard", ShardToSplit=shard(0), NewStartingHashKey=str(2**127))
        monkeypatch.setattr(origin.Client, "records", ending_as_kinesis_does)
        stream.send(numbered(7, 14))
        eventually(lambda: len(flow.out) == 14 and flow.state.lag_seconds == 0)
    del stream.inside.shards[shard(0)]
    assert sorted(flow.configure(follow=False).run().values()) == list(range(14))


def test_rescaling_loses_and_repeats_nothing(tmp_path, amazon):
    stream = Stream(amazon, 5)
    flow = stream.reader(tmp_path)
    for turn, instances in enumerate((1, 3, 2)):
        stream.send(numbered(turn * 14, turn * 14 + 14))
        flow.run(instances=instances)
    assert sorted(flow.values()) == list(range(42))


def test_records_expire_before_they_are_read(tmp_path, amazon, monkeypatch):
    stream = Stream(amazon, 1)
    stream.send(numbered(1))
    flow = stream.reader(tmp_path).run()
    later = type("Clock", (), {"time": lambda: time.time() + 2 * 86400, "monotonic": time.monotonic})
    stream.send(numbered(1, 4))
    monkeypatch.setattr(origin, "time", later)
    for sequence in (1, 2):
        del stream.inside.shards[shard(0)].records[sequence]
    report = flow.failure()
    assert (report.reason, report.retryable) == ("DataGap", False)
    assert flow.configure(onGap="Skip").run().values() == [0, 2, 3]


def test_a_running_reader_is_overtaken_by_the_retention(tmp_path, amazon, monkeypatch):
    stream = Stream(amazon, 1)
    stream.send(numbered(1))
    flow = stream.reader(tmp_path, follow=True, pollInterval="20ms")
    later = type("Clock", (), {"time": lambda: time.time() + 2 * 86400, "monotonic": time.monotonic})
    with flow.running("Failed") as report:
        eventually(lambda: flow.out)
        del stream.inside.shards[shard(0)].records[1]
        monkeypatch.setattr(origin, "time", later)
        assert report.result(60).reason == "DataGap"


def test_a_shard_or_the_stream_is_gone(tmp_path, amazon):
    stream = Stream(amazon, 2)
    flow = stream.reader(tmp_path).run()
    del stream.inside.shards[shard(0)]
    assert f"{shard(0)} expired before it was read to its end" in flow.failure().message
    stream.inside.creation_datetime = stream.inside.creation_datetime.replace(year=2020)
    assert "was made anew" in flow.failure().message
    amazon.delete_stream(StreamName=stream.name)
    assert "it does not exist" in flow.failure().message


def test_tls_and_discovery(tmp_path, amazon, authority):
    stream = Stream(amazon, 1)
    stream.send(numbered(1))
    with moto_server(serving_context(authority)) as endpoint:
        config = {"region": REGION, "endpoint": endpoint, "caCertificate": authority.pem}
        flow = stream.reader(tmp_path).connect("kinesis", config, **KEYS)
        assert flow.run().values() == [0]
        opened = flow.opened()
        assert [each.name for each in opened.config.discover(opened, stream.name)] == [stream.name]
        assert [each.result for each in opened.config.check(opened)] == ["Passed"]
        flow.connect("kinesis", config, **KEYS | {"accessKeyId": "\n"})
        assert flow.failure().reason == "SecretInvalid"


def test_a_record_of_the_producer_library_is_many_messages(tmp_path, amazon):
    buffer = b'\x0a\x01x\x0a\x01y\x1a\x0b\x08\x01\x1a\x07{"n":0}\x1a\x0b\x08\x00\x1a\x07{"n":1}'
    stream = Stream(amazon, 1)
    stream.send([MAGIC + buffer + hashlib.md5(buffer).digest(), {"n": 2}])
    flow = stream.reader(tmp_path, envelope={"key": "key"})
    flow.pipeline["batch"] = {"size": 1}
    assert flow.run().run().out == [{"n": 0, "key": "y"}, {"n": 1, "key": "x"}, {"n": 2, "key": "b"}]


@given(
    st.lists(st.sampled_from([b"\x0a", b"\x1a", b"\x08", b"\x18", b"\x00", b"\x02", b"\xff"])).map(b"".join)
)
def test_what_only_looks_aggregated_is_never_dropped(buffer):
    messages = unpacked("k", MAGIC + buffer + hashlib.md5(buffer).digest())
    assert messages and all(isinstance(key, str) and isinstance(body, bytes) for key, body in messages)


@pytest.mark.parametrize("part", ["PartitionKey", "ApproximateArrivalTimestamp"])
def test_a_record_needs_only_what_the_api_promises(tmp_path, amazon, monkeypatch, part):
    from moto.kinesis.models import Record

    whole = Record.to_json
    monkeypatch.setattr(Record, "to_json", lambda self: {k: v for k, v in whole(self).items() if k != part})
    stream = Stream(amazon, 1)
    stream.send(numbered(2), keys="a")
    key = None if part == "PartitionKey" else "a"
    flow = stream.reader(tmp_path, envelope={"key": "key"})
    assert flow.run().run().out == [{"n": 0, "key": key}, {"n": 1, "key": key}]
