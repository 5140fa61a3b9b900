import socket
import ssl
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.stages.connectors.socket.framing import Frame, Framer
from headrace.stages.messages import syslog
from tests.stages.messages.flows import reading
from tests.support.servers import free_port, listens
from tests.support.waiting import eventually

MODERN = (
    b'<165>1 2026-10-11T22:14:15.003+02:00 web-1 shop 71 ID7 [a@1 k="x\\]\\"" k="y"][b] \xef\xbb\xbfup\nnow'
)
TRADITIONAL = b"<34>Oct  1 22:14:15 web-2 su[9]: failed: twice"


def test_lines_over_tcp_with_one_too_long_one_bad_and_one_unended(tmp_path):
    flow = reading(tmp_path, "socket.read", anonymous=True, port=(port := free_port()), maxMessageSize="1Ki")
    with flow.running():
        listens(port)
        with socket.create_connection(("127.0.0.1", port)) as sender:
            sender.sendall(b'{"n":0}\r\n\n{"n":"' + b"x" * 5000 + b'"}\nnonsense\n{"n":1}')
        eventually(lambda: flow.values() == [0, 1])
    assert [each["message"][:25] for each in flow.errors] == [
        "the message is longer tha",
        "not valid JSON: expecting",
    ]
    assert flow.grant().plan.guarantee == "BestEffort"


def test_a_certificate_of_the_server_alone_keeps_no_sender_out(tmp_path, authority):
    flow = reading(tmp_path, "socket.read", port=free_port()).connect("listener", {}, **authority.serving)
    assert "anonymous: true" in flow.failure().message


def test_a_stop_commits_all_that_was_received(tmp_path):
    flow = reading(
        tmp_path, "socket.read", anonymous=True, port=(port := free_port()), format="text", rateLimit=500
    )
    with flow.running():
        listens(port)
        with socket.create_connection(("127.0.0.1", port), 60) as sender:
            sender.sendall(b"line\n" * 3000)
            sender.shutdown(socket.SHUT_WR)
            # It closes its side once it has read to the end.
            assert sender.recv(1) == b""
    assert flow.out == [{"message": "line"}] * 3000


def test_syslog_in_both_forms_and_both_framings_over_tls(tmp_path, authority):
    flow = reading(tmp_path, "socket.read", anonymous=True, port=(port := free_port()), format="syslog")
    context = ssl.create_default_context(cadata=authority.pem)
    with flow.connect("listener", {}, **authority.serving).running():
        listens(port)
        plain = socket.create_connection(("127.0.0.1", port))
        with context.wrap_socket(plain, server_hostname="127.0.0.1") as sender:
            sender.sendall(b"%d %b%b\n" % (len(MODERN), MODERN, TRADITIONAL))
            modern, traditional = eventually(lambda: len(flow.out) == 2 and flow.out)
    assert modern == {
        "facility": 20,
        "severity": 5,
        "timestamp": "2026-10-11T20:14:15.003Z",
        "host": "web-1",
        "app": "shop",
        "process_id": "71",
        "message_id": "ID7",
        "structured_data": {"a@1": {"k": ['x]"', "y"]}, "b": {}},
        "message": "up\nnow",
    }
    assert [traditional[name] for name in ("severity", "host", "app", "process_id", "message")] == [
        2, "web-2", "su", "9", "failed: twice"
    ]  # fmt: skip


def test_datagrams(tmp_path):
    options = {"protocol": "UDP", "format": "syslog", "envelope": {"peer": "peer"}}
    flow = reading(tmp_path, "socket.read", anonymous=True, port=(port := free_port()), **options)
    with flow.running(), socket.socket(type=socket.SOCK_DGRAM) as sender:
        eventually(lambda: sender.sendto(TRADITIONAL + b"\n", ("127.0.0.1", port)) and flow.out)
    assert (flow.out[0]["message"], flow.out[0]["peer"]) == ("failed: twice", "127.0.0.1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<13>Dec 31 23:59:59 h app: x", {"timestamp": datetime(2026, 12, 31, 23, 59, 59, tzinfo=UTC)}),
        ("<13>Jan  1 00:00:09 cron[1]: x", {"host": None, "app": "cron", "message": "x"}),
        ("<13>2027-01-01T01:00:00+01:00 h app: x", {"timestamp": datetime(2027, 1, 1, tzinfo=UTC)}),
        ("<14>just words: here\0", {"timestamp": None, "app": None, "message": "just words: here"}),
        ("<14>1 apple a day", {"message": "1 apple a day"}),
        ("<0>1 - - - - - -", {"facility": 0, "host": None, "message": None}),
        ("<0>1 - - - - - - -", {"message": "-"}),
    ],
)
def test_syslog_as_senders_write_it(text, expected):
    record = syslog.parse(text, datetime(2027, 1, 1, tzinfo=UTC))
    assert {name: record.get(name) for name in expected} == expected


@pytest.mark.parametrize("text", ["x", "<192>x", "<1>1 - h a p m [open", "<1>Feb 30 00:00:00 h x"])
def test_what_is_not_syslog_is_refused(text):
    assert isinstance(syslog.parse(text), str)


@given(st.lists(st.sampled_from([b"3 a\nb", b"12 ", b"<1>x", b"\n", b"7", b"x" * 9])), st.integers(1, 7))
def test_frames_do_not_depend_on_how_the_stream_is_cut(pieces, size):
    def frames(size):
        stream, framer = b"".join(pieces), Framer("Either", 10)
        found = [each for at in range(0, len(stream), size) for each in framer.feed(stream[at : at + size])]
        return [*found, *framer.end(orderly=True)]

    assert frames(size) == frames(1000)


def test_a_message_that_is_cut_off_is_not_taken_for_whole():
    for data, orderly in ((b"9 <1>abc", True), (b"<1>abc", False)):
        framer = Framer("Either", 100)
        assert [*framer.feed(data), *framer.end(orderly=orderly)] == [
            Frame(data, "the connection ended in the middle of this message")
        ]
