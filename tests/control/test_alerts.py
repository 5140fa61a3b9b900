"""Alerts, sent by the real control loop to a webhook on loopback."""

import asyncio
import base64
import ssl
import subprocess

import pytest
import structlog
from yarl import URL

from headrace.analysis.validate import validate_connection
from headrace.api.connection import ConnectionSpec
from headrace.api.errors import StageError
from headrace.api.resource import Key
from headrace.cli.status import print_status
from headrace.control.alerts.webhook import AllowedHosts, post
from headrace.control.monitoring.resources import SlaMetrics
from headrace.stages.connectors.http.config import Http
from headrace.stages.connectors.http.endpoint import open_endpoint
from tests.control.alerting import SECRET_PATH, SLA, TEXT, Operator
from tests.support.receiver import receiving
from tests.support.waiting import eventually


@pytest.fixture
def operator(tmp_path, receiver):
    return Operator(tmp_path, receiver.url)


async def test_one_alert_for_a_breach_and_one_for_its_end_across_restarts(operator, receiver, capsys):
    async with operator.running():
        await operator.breach()
        await operator.delivered(1)
        samples = {
            x.name: x.value
            for family in SlaMetrics(operator.controller.cache).collect()
            for x in family.samples
        }
        print_status(await operator.store.list("DataSLA"), "text")
        assert capsys.readouterr().out.splitlines()[-1].split()[:4] == [
            "DataSLA",
            "fresh",
            "Ready",
            "Breached",
        ]
        assert (samples["headrace_sla_breached"], samples["headrace_sla_acknowledged"]) == (1, 0)
    async with operator.running():
        await operator.end_breach()
        await operator.delivered(2)
    firing, resolved = (each.body for each in receiver.requests)
    assert (firing["status"], firing["cause"], firing["alertText"]) == ("firing", "job/late", TEXT)
    assert "there is no Pipeline 'missing'" in firing["summary"]
    assert (resolved["status"], resolved["breachedAt"]) == ("resolved", firing["breachedAt"])
    assert receiver.requests[0].path == SECRET_PATH


async def test_retries_outlast_a_restart_keep_the_order_and_tell_no_secret(operator, receiver):
    receiver.answer = 503
    with structlog.testing.capture_logs() as logs:
        async with operator.running():
            await operator.breach()
            await operator.deliveries(lambda found: found[0]["attempts"])
            await operator.end_breach()
            first, second = await operator.deliveries(lambda found: len(found) == 2)
            assert (first["error"], second["attempts"]) == ("it answered 503", 0)
        receiver.answer = 200
        async with operator.running():
            await operator.delivered(2)
            stored = await operator.store.list("DataSLA")
    assert [x.body["status"] for x in receiver.requests if x.status == 200] == ["firing", "resolved"]
    assert len({each.headers["Idempotency-Key"] for each in receiver.requests}) == 2
    assert "NotifyFailed" in str(logs)
    assert SECRET_PATH not in str([logs, stored])


@pytest.mark.parametrize("what", ["sla", "recipient"])
async def test_what_is_deleted_during_a_breach_is_resolved(operator, receiver, what):
    async with operator.running():
        await operator.breach()
        await operator.delivered(1)
        receiver.answers.append(503)
        if what == "sla":
            await operator.delete(Key("Connection", "default", "hook"), SLA)
        else:
            await operator.store.patch(SLA, {"spec": {"notify": []}})
        await asyncio.to_thread(eventually, lambda: len(receiver.requests) == 3)
    firing, refused, resolved = (each.body for each in receiver.requests)
    assert refused == resolved
    assert (resolved["status"], resolved["state"]) == ("resolved", "Inactive")
    assert resolved["breachedAt"] == firing["breachedAt"]


async def test_the_end_of_a_deleted_sla_comes_before_the_breach_of_its_successor(operator, receiver):
    async with operator.running():
        await operator.breach()
        await operator.delivered(1)
        receiver.answers.append(503)
        await operator.delete(SLA)
        await operator.breach()
        await operator.delivered(1)
        await operator.end_breach()
        await operator.delivered(2)
        await operator.delete(SLA)
        await operator.controller.relist()
        assert operator.controller.sender.is_idle
    told = [each.body["status"] for each in receiver.requests if each.status == 200]
    assert told == ["firing", "resolved", "firing", "resolved"]


async def test_a_recipient_that_hangs_holds_up_no_pass(operator, receiver):
    receiver.may_answer.clear()
    async with operator.running():
        await operator.breach()
        await asyncio.to_thread(eventually, lambda: receiver.requests)
        await operator.end_breach()
        await operator.deliveries(lambda found: len(found) == 2)
        assert len(receiver.requests) == 1
        receiver.may_answer.set()
        await operator.delivered(2)


async def test_slack_gets_text_that_mentions_nobody(operator, receiver):
    async with operator.running():
        await operator.breach(format="Slack")
        await operator.delivered(1)
    body = receiver.requests[0].body
    assert '&lt;!channel&gt; &amp; "quotes" &lt;http://x|y&gt;\n${run.id} {{ x }} *é*' in body["text"]
    assert body["mrkdwn"] is False


async def test_alertmanager_gets_one_identity_that_fires_until_it_is_resolved(operator, receiver):
    async with operator.running():
        await operator.breach(format="Alertmanager", labels={"severity": "page"})
        await operator.delivered(1)
        await operator.end_breach()
        await operator.delivered(2)
    (firing,), (resolved,) = (each.body for each in receiver.requests)
    labels = {"alertname": "DataSLABreached", "severity": "page", "namespace": "default", "sla": "fresh"}
    assert firing["labels"] == resolved["labels"] == labels
    assert firing["annotations"]["description"] == TEXT
    assert firing["startsAt"] == resolved["startsAt"] <= resolved["endsAt"] < firing["endsAt"]


async def test_a_host_that_is_not_allowed_is_not_called(operator, receiver):
    async with operator.running("127.0.0.1:1"):
        await operator.breach()
        (delivery,) = await operator.deliveries(lambda found: found[0]["attempts"])
    assert "allowedHosts" in delivery["error"]
    assert receiver.requests == []


async def send(url, secrets=None, **config):
    return await post(open_endpoint(Http(url=url, **config), (secrets or {}).get), {}, "id", AllowedHosts())


async def test_a_redirect_is_not_followed(receiver):
    with receiving() as other:
        receiver.answer, receiver.location = 307, other.url
        assert "redirects are not followed" in (await send(receiver.url)).error
        assert other.requests == []


@pytest.mark.parametrize(
    ("patterns", "url", "expected"),
    [
        ((), "https://example.com/x", True),
        (("*.Example.com",), "https://HOOKS.example.com./x", True),
        (("*.example.com",), "https://a.example.com.other.test/", False),
        (("example.com",), "https://example.com@other.test/", False),
        (("example.com:443",), "https://example.com/", True),
        (("example.com:443",), "http://example.com/", False),
        ((), "http://169.254.0.1/", False),
        (("*",), "http://[::ffff:169.254.0.1]/", False),
    ],
)
def test_which_hosts_are_allowed(patterns, url, expected):
    assert AllowedHosts(patterns).allow(URL(url)) == expected


async def test_credentials_become_headers(receiver):
    await send(receiver.url, {"token": "t\n", "apiKey": "k"}, headers={"X-Team": "shop"})
    await send(receiver.url, {"password": "pä ss\n"}, username="me")
    first, second = (each.headers for each in receiver.requests)
    assert (first["Authorization"], first["X-API-Key"], first["X-Team"]) == ("Bearer t", "k", "shop")
    assert base64.b64decode(second["Authorization"].removeprefix("Basic ")).decode() == "me:pä ss"
    with pytest.raises(StageError, match="the secret token must be one line"):
        await send(receiver.url, {"token": "t\r\nX-Other: 1"})


async def test_tls_with_a_private_authority_and_a_client_certificate(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    identity = {"clientCertificate": certificate.read_text(), "clientKey": key.read_text()}
    with receiving(tls) as server:
        assert (await send(server.url, identity)).error == "its certificate is not trusted"
        assert (await send(server.url, ca_certificate=certificate.read_text())).error
        assert (await send(server.url, identity, ca_certificate=certificate.read_text())).error is None
        assert (await send(server.url, identity, verify_tls=False)).error is None
        assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("config", "secrets", "expected"),
    [
        ({}, [], "give url"),
        ({"url": "http://a"}, ["url"], "give url"),
        ({"url": "ftp://a/hunter2"}, [], "starts with http"),
        ({"url": "http://me:hunter2@a"}, [], "put it in a Secret"),
        ({"url": "https://hooks.slack.com/services/hunter2"}, [], "put it in a Secret"),
        ({"url": "https://example.com/?a=1&api_key=hunter2"}, [], "put it in a Secret"),
        ({"url": "http://a", "headers": {"Authorization": "hunter2"}}, [], "is a credential"),
        ({"url": "http://a", "token": "hunter2"}, [], "is secret"),
        ({"url": "http://a"}, ["password"], "go together"),
        ({"url": "http://a", "timeout": "0s"}, [], "more than zero"),
    ],
)
def test_mistakes_in_a_connection_are_named_without_the_secret(config, secrets, expected):
    references = {option: {"name": "s", "key": "k"} for option in secrets}
    (found,) = validate_connection(ConnectionSpec(type="http", config=config, secrets=references))
    assert expected in found.message
    assert "hunter2" not in found.message
