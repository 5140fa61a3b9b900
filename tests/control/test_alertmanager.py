"""Alerts to two replicas of a real Alertmanager, under one name as behind a headless Service."""

import asyncio
import json
import socket
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from headrace.api.sla import Alert, DataSLA, Delivery, Recipient
from headrace.control.alerts.payloads import payload
from headrace.control.alerts.sender import to_repeat
from tests.control.alerting import SLA, Operator
from tests.support.manifests import resource
from tests.support.servers import Package, free_port, program, serving
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("alertmanager")
ALERTMANAGER = Package(binary="prometheus-alertmanager", debian="prometheus-alertmanager")
FIRST, SECOND = "127.0.0.1", "127.0.0.2"


class Replicas:
    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        (folder / "config.yml").write_text("{route: {receiver: none}, receivers: [{name: none}]}")

    @contextmanager
    def running(self, address):
        command = [
            program(ALERTMANAGER),
            f"--config.file={self._folder}/config.yml",
            f"--storage.path={self._folder}/{address}",
            f"--web.listen-address={address}:{self.port}",
            "--cluster.listen-address=",
        ]
        with serving(command, self.port, self._folder / f"{address}.log"):
            eventually(lambda: self.firing(address) is not None)
            yield

    def firing(self, address):
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://{address}:{self.port}/api/v2/alerts") as answer,
        ):
            return [each["labels"] for each in json.load(answer)]
        return None

    async def show(self, severities, *addresses):
        def holds():
            return all([each["severity"] for each in self.firing(at)] == severities for at in addresses)

        await asyncio.to_thread(eventually, holds)


@pytest.fixture
def replicas(tmp_path, monkeypatch):
    def both(host, *rest, **options):
        addresses = (FIRST, SECOND) if host == "localhost" else (host,)
        return [each for address in addresses for each in resolve(address, *rest, **options)]

    resolve, found = socket.getaddrinfo, Replicas(tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", both)
    with found.running(FIRST):
        yield found


@pytest.fixture
def operator(tmp_path, replicas):
    return Operator(tmp_path, f"http://localhost:{replicas.port}", "/api/v2/alerts")


async def test_each_replica_hears_of_the_breach_and_of_its_end_at_once(operator, replicas):
    with replicas.running(SECOND):
        async with operator.running():
            await operator.breach(
                format="Alertmanager", labels={"severity": "page", "team.example/on-call": "a"}
            )
            await operator.delivered(1)
            (labels,) = replicas.firing(FIRST)
            assert replicas.firing(SECOND) == [labels]
            assert "a" in (labels.get("team_example_on_call"), labels.get("team.example/on-call"))
            await operator.end_breach()
            await operator.delivered(2)
            assert replicas.firing(FIRST) == replicas.firing(SECOND) == []


async def test_a_replica_that_was_away_or_restarts_catches_up(operator, replicas, monkeypatch):
    monkeypatch.setattr("headrace.control.alerts.sender.REPEAT_EVERY", timedelta(seconds=0.1))
    with ExitStack() as second:
        async with operator.running():
            await operator.breach(format="Alertmanager", labels={"severity": "page"})
            await operator.delivered(1)
            with replicas.running(SECOND):
                await replicas.show(["page"], FIRST, SECOND)
        second.enter_context(replicas.running(SECOND))
        assert replicas.firing(SECOND) == []
        async with operator.running():
            await replicas.show(["page"], SECOND)
            recipient = {"connection": "hook", "format": "Alertmanager", "labels": {"severity": "ticket"}}
            await operator.store.patch(SLA, {"spec": {"notify": [recipient]}})
            await replicas.show(["ticket"], FIRST, SECOND)
            await operator.delete(SLA)
            await replicas.show([], FIRST, SECOND)


async def test_a_recipient_that_leaves_does_not_resolve_the_alert_of_one_that_stays(
    operator, replicas, monkeypatch
):
    monkeypatch.setattr("headrace.control.alerts.sender.REPEAT_EVERY", timedelta(hours=1))
    recipient = {"format": "Alertmanager", "labels": {"severity": "page"}}
    twin = resource("Connection", "twin", type="http", secrets={"url": {"name": "hook", "key": "url"}})
    async with operator.running():
        await operator.store.apply(twin | {"metadata": {"name": "twin", "namespace": "default"}})
        await operator.breach(**recipient)
        for names in (["hook", "twin"], ["twin"]):
            notify = [recipient | {"connection": name} for name in names]
            await operator.store.patch(SLA, {"spec": {"notify": notify}})
            await operator.deliveries(lambda found, first=names[0]: found[0]["connection"] == first)
            await asyncio.to_thread(eventually, lambda: operator.controller.sender.is_idle)
        await replicas.show(["page"], FIRST)


def sla_with(state, age, delivery="Delivered", format_="Alertmanager"):
    time = datetime.now(UTC) - age
    deliveries = [Delivery(connection="hook", state=delivery)]
    alert = Alert(id="a", state=state, time=time, breached_at=time, summary="", deliveries=deliveries)
    notify = [{"connection": "hook", "format": format_}]
    sla = DataSLA.model_validate(resource("DataSLA", "a", job="a", metric="Lag", max=1, notify=notify))
    return sla.but(status=sla.status.but(alerts=[alert]))


@pytest.mark.parametrize(
    ("sla", "is_repeated"),
    [
        (lambda: sla_with("Breached", timedelta(days=90)), True),
        (lambda: sla_with("Breached", timedelta(days=2), "Failed"), True),
        (lambda: sla_with("Met", timedelta(minutes=10)), True),
        (lambda: sla_with("Met", timedelta(minutes=20)), False),
        (lambda: sla_with("Breached", timedelta(), "Pending"), False),
        (lambda: sla_with("Breached", timedelta(), format_="Slack"), False),
    ],
)
def test_what_is_repeated(sla, is_repeated):
    assert any(to_repeat(sla(), datetime.now(UTC))) == is_repeated


def test_a_long_breach_still_fires_and_no_alert_ends_before_it_starts():
    sla, recipient = (
        sla_with("Breached", timedelta(days=90)),
        Recipient(connection="a", format="Alertmanager"),
    )
    (alert,) = sla.status.alerts
    (firing,) = payload(sla, alert, recipient)
    assert datetime.fromisoformat(firing["endsAt"]) > datetime.now(UTC)
    (resolved,) = payload(sla, alert.but(state="Met", time=alert.time - timedelta(seconds=5)), recipient)
    assert resolved["endsAt"] == resolved["startsAt"]
