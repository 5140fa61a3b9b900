import base64
import gzip
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import trustme

from headrace.analysis.issues import InvalidError
from tests.stages.messages.flows import Authority, masked, numbered, reading
from tests.support.chaos import Engine
from tests.support.servers import free_port, listens
from tests.support.victim import Trap
from tests.support.web import post

TOKEN = {"Authorization": "Bearer hunter2"}


def listener(folder, **options):
    port = free_port()
    flow = reading(folder, "http.listen", port=port, **options).connect("listener", {}, token="hunter2\n")
    # Senders must not have to wait for this.
    flow.job["checkpointInterval"] = "1h"
    return flow, port


@contextmanager
def serving(flow, port, outcome="Drained"):
    with flow.running(outcome):
        listens(port)
        yield


def test_the_answer_comes_once_the_destination_has_the_records(tmp_path):
    flow, port = listener(tmp_path, envelope={"headers": "headers", "peer": "peer"})
    packed = gzip.compress(b'{"n":3}\n{"n":4}\n')
    with serving(flow, port):
        for body, more, total in [
            ({"n": 0}, {}, 1),
            (numbered(1, 3), {}, 3),
            (packed, {"Content-Encoding": "gzip"}, 5),
        ]:
            assert post(port, body, TOKEN | more | {"X-Event": "push"})[0] == 200
            assert flow.values() == list(range(total))
        with ThreadPoolExecutor(20) as pool:
            answers = list(pool.map(lambda record: post(port, record, TOKEN)[:2], numbered(5, 45)))
        assert answers == [(200, {"accepted": 1})] * 40
        assert sorted(flow.values()) == list(range(45))
    first = flow.out[0]
    assert (first["peer"], first["headers"]["x-event"]) == ("127.0.0.1", "push")
    assert "hunter2" not in str(flow.out)


def test_what_is_refused_leaves_no_trace(tmp_path):
    flow, port = listener(tmp_path, maxBodySize="1Ki")
    bomb = gzip.compress(b" " * 500_000)
    with serving(flow, port):
        for status, body, headers, options in [
            (401, {"n": 1}, {}, {}),
            (401, {"n": 1}, {"Authorization": "Bearer hunter3"}, {}),
            (401, {"n": 1}, {"Authorization": "Basic å"}, {}),
            (404, {"n": 1}, TOKEN, {"path": "/other"}),
            (405, {"n": 1}, TOKEN, {"method": "DELETE"}),
            (413, numbered(200), TOKEN, {}),
            (413, bomb, TOKEN | {"Content-Encoding": "gzip"}, {}),
            (400, b'{"n":1}\n{"n":', TOKEN, {}),
            (400, [{"n": 1}, 2], TOKEN, {}),
            (400, b'{"n":"\\ud800"}', TOKEN, {}),
            (400, b'{"n":"\xff"}', TOKEN, {}),
            (400, b"[" * 1000, TOKEN, {}),
        ]:
            assert post(port, body, headers, **options)[0] == status, body
        assert post(port, {"n": 0}, TOKEN)[0] == 200
    assert (flow.out, flow.errors) == ([{"n": 0}], [])


def test_the_rate_limit_and_a_token_that_rotates(tmp_path):
    flow, port = listener(tmp_path, maxRequestsPerSecond=0.001)
    basic = {"Authorization": f"Basic {base64.b64encode(b'anyone:new').decode()}"}
    with serving(flow, port):
        assert post(port, {"n": 0}, basic)[0] == 401
        (tmp_path / "secrets/keys/token").write_text("new\nhunter2\n")
        assert post(port, {"n": 1}, basic)[0] == 200
        status, _, headers = post(port, {"n": 2}, TOKEN)
        assert status == 429 and 900 < int(headers["Retry-After"]) <= 1000
        (tmp_path / "secrets/keys/token").write_text("\n")
        assert post(port, {"n": 3}, {"Authorization": "Bearer "})[0] == 401
    assert flow.values() == [1]


def test_a_destination_that_fails_is_never_answered_with_success(tmp_path):
    flow, port = listener(tmp_path)
    flow.pipeline["stages"][1]["requiredFields"] = ["id"]
    flow.pipeline["stages"].pop()
    with serving(flow, port, "Failed"):
        assert post(port, {"n": 0}, TOKEN)[0] == 503


@pytest.mark.parametrize(("step", "stored"), [("write", []), ("commit", [0])])
def test_an_engine_that_is_killed_has_promised_nothing(tmp_path, step, stored):
    flow, port = listener(tmp_path)
    engine = Engine(flow, 0, Trap(step, False, 0, signal.SIGKILL))
    try:
        listens(port)
        with pytest.raises(ConnectionError):
            post(port, {"n": 0}, TOKEN)
    finally:
        engine.kill()
    # The successor counts its messages from 1 again, and must not take the old offset for its own.
    with serving(flow, port):
        assert post(port, {"n": 1}, TOKEN)[0] == 200
        assert flow.values() == [*stored, 1]


def test_tls_with_client_certificates_and_a_renewal(tmp_path, authority):
    def client(trusted, certificate=None):
        context = ssl.create_default_context(cadata=trusted.pem)
        if certificate:
            certificate.ca.issue_cert("sender").configure_cert(context)
        return context

    flow, port = listener(tmp_path)
    flow.connect("listener", {"clientCaCertificate": authority.pem}, **authority.serving)
    with serving(flow, port):
        assert post(port, {"n": 0}, tls=client(authority, authority))[0] == 200
        renewed = Authority(trustme.CA())
        flow.connect("listener", {"clientCaCertificate": authority.pem}, **renewed.serving)
        assert post(port, {"n": 1}, tls=client(renewed, authority))[0] == 200
        for stranger in (client(renewed), client(renewed, renewed)):
            with pytest.raises(OSError):
                post(port, {"n": 2}, tls=stranger)
    assert flow.values() == [0, 1]


def test_it_is_never_open_to_all_unasked(tmp_path, authority):
    with pytest.raises(InvalidError, match="anonymous: true"):
        reading(tmp_path, "http.listen").grant()
    flow, _ = listener(tmp_path)
    assert "anonymous: true" in flow.connect("listener", {}, **authority.serving).failure().message
    assert "token is empty" in flow.connect("listener", {}, token="\n").failure().message


def test_a_port_that_is_taken(tmp_path):
    flow, port = listener(tmp_path)
    with socket.create_server(("127.0.0.1", port)):
        assert f"cannot listen on port {port} of 127.0.0.1: Address already in use" in flow.failure().message
    flow.pipeline["stages"].append(
        {"name": "twin", "type": "socket.read", "config": {"port": port, "anonymous": True}}
    )
    with pytest.raises(InvalidError, match=f"listens on TCP port {port} too"):
        flow.grant()


def test_before_a_mask_a_line_that_cannot_be_parsed_stays_with_its_sender(tmp_path):
    flow, port = listener(tmp_path, format="syslog")
    with serving(masked(flow), port):
        assert post(port, b"ada@x", TOKEN)[0] == 400
    assert flow.errors == []
