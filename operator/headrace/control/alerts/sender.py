"""Sends the alerts that DataSLAs have stored, beside the workers, so that no slow recipient holds up a pass.

It wraps the SLA's reconciler. A pass starts the attempts that are due, and the end of one asks for another
pass, which notes the result. Counts and back-off are in the status, and so outlast the operator.

A deleted SLA has no status to keep an alert in, and a finalizer would hold up the deletion of a namespace
whose operator is gone. So who has heard of a breach and not of its end is also kept in memory, and gets a
withdrawal when the SLA goes or no longer lists them.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from headrace.analysis.connections import resolve_connection
from headrace.api.backoff import backoff
from headrace.api.connection import Connection
from headrace.api.errors import StageError
from headrace.api.model import Json, digest
from headrace.api.resource import Key
from headrace.api.sla import Alert, DataSLA, DataSLAStatus, Recipient
from headrace.control.alerts.payloads import payload, with_classic_labels
from headrace.control.alerts.webhook import AllowedHosts, post
from headrace.control.ports import Launcher, StoreError
from headrace.reconcile.outcome import Outcome
from headrace.reconcile.sla import reconcile_sla
from headrace.reconcile.sla.outbox import Attempt, Receipt, attempt_of, next_in_line, with_receipts
from headrace.reconcile.view import View
from headrace.stages.connectors.http.config import Http
from headrace.stages.connectors.http.endpoint import Endpoint, open_endpoint

log = structlog.get_logger(__name__)
# `is_idle` waits for this many attempts at an alert, and no more.
_AWAITED_ATTEMPTS = 3
# A withdrawal has no status to count its attempts in, so they end here.
_WITHDRAWAL_ATTEMPTS = 5
REPEAT_EVERY = timedelta(seconds=30)
# As Prometheus does.
_REPEAT_END_FOR = timedelta(minutes=15)


@dataclass(frozen=True)
class UnresolvedAlert:
    """A recipient that has heard of a breach, and has yet to hear of its end."""

    sla: DataSLA
    breach: Alert
    recipient: Recipient
    # As last seen, since it is often deleted together with the SLA.
    connection: Connection | None

    def is_kept_by(self, sla: DataSLA) -> bool:
        """Whether that SLA's own status will tell this recipient."""
        is_listed = any(_identity(each) == _identity(self.recipient) for each in sla.spec.notify)
        return is_listed and sla.metadata.uid == self.sla.metadata.uid

    def resolution(self, why: str, now: datetime) -> Alert:
        id_ = digest([self.breach.id, "withdrawn"])[-20:]
        return self.breach.but(id=id_, state="Inactive", time=now, summary=why, value=None, impact=[])


def _identity(recipient: Recipient) -> tuple[str, dict[str, str] | None]:
    """To Alertmanager, other labels make another alert."""
    return recipient.connection, recipient.labels if recipient.format == "Alertmanager" else None


def _unresolved_alerts_of(
    sla: DataSLA, view: View, before: list[UnresolvedAlert]
) -> Iterator[UnresolvedAlert]:
    last_seen = {each.recipient.connection: each.connection for each in before}
    for recipient in sla.spec.notify:
        if breach := _open_breach(sla, recipient.connection):
            connection = view.get(Connection, recipient.connection) or last_seen.get(recipient.connection)
            yield UnresolvedAlert(sla, breach, recipient, connection)


def _open_breach(sla: DataSLA, connection: str) -> Alert | None:
    """One that is still pending may have arrived all the same."""
    for alert in reversed(sla.status.alerts):
        states = {each.state for each in alert.deliveries if each.connection == connection}
        if alert.state == "Breached" and states - {"Failed"}:
            return alert
        if "Delivered" in states:
            break
    return None


@dataclass(frozen=True)
class _Post:
    task: asyncio.Task[Receipt]
    repeat_at: datetime


class AlertSender:
    def __init__(self, launcher: Launcher, hosts: AllowedHosts, wake: Callable[[Key], None]) -> None:
        self._launcher = launcher
        self._hosts = hosts
        self._wake = wake
        # An attempt stays until the stored status shows it, so a failed write cannot repeat it.
        self._attempts: dict[Key, dict[Attempt, asyncio.Task[Receipt]]] = {}
        self._unresolved: dict[Key, list[UnresolvedAlert]] = {}
        self._withdrawals: dict[asyncio.Task[Receipt], tuple[Key, str]] = {}
        # The latest to each recipient, by its Connection.
        self._posts: dict[Key, dict[str, _Post]] = {}
        self._busy_until = datetime.now(UTC)

    @property
    def is_idle(self) -> bool:
        return all(task.done() for task in self._tasks()) and datetime.now(UTC) >= self._busy_until

    async def run(self) -> None:
        """Until cancelled. Then it gives up the attempts under way, which the next leader makes again."""
        try:
            await asyncio.Event().wait()
        finally:
            for task in self._tasks():
                task.cancel()

    def reconcile(self, sla: DataSLA, view: View, now: datetime) -> Outcome:
        before = self._unresolved.pop(sla.key, [])
        for unresolved in (each for each in before if not each.is_kept_by(sla)):
            self._withdraw(unresolved, "the DataSLA no longer notifies this recipient")
        attempts = self._start_due(sla, view, now)
        receipts = {
            attempt: task.result()
            for attempt, task in attempts.items()
            if task.done() and not task.cancelled()
        }
        status, events = with_receipts(sla.status, receipts, now)
        outcome = reconcile_sla(sla.but(status=status), view, now)
        if after := list(_unresolved_alerts_of(sla.but(status=outcome.status), view, before)):
            self._unresolved[sla.key] = after
        alarms = [outcome.wake_at, *self._repeat_due(sla, outcome, view, now)]
        wake_at = min(filter(None, alarms), default=None)
        return replace(outcome, events=[*events, *outcome.events], wake_at=wake_at)

    def forget(self, key: Key) -> None:
        """For a DataSLA that has been deleted."""
        for unresolved in self._unresolved.pop(key, []):
            self._withdraw(unresolved, "the DataSLA was deleted")
        self._attempts.pop(key, None)
        self._posts.pop(key, None)

    def _tasks(self) -> list[asyncio.Task[Receipt]]:
        attempts = (task for attempts in self._attempts.values() for task in attempts.values())
        posts = (each.task for posts in self._posts.values() for each in posts.values())
        return [*attempts, *posts, *self._withdrawals]

    def _withdraw(self, unresolved: UnresolvedAlert, why: str) -> None:
        key, name = unresolved.sla.key, unresolved.recipient.connection
        task = asyncio.create_task(self._send_withdrawal(unresolved, why, self._under_way(key, name)))
        self._posts.get(key, {}).pop(name, None)
        self._withdrawals[task] = (key, name)
        task.add_done_callback(self._withdrawals.pop)
        if unresolved.recipient.format == "Alertmanager":
            task.add_done_callback(lambda _: self._repeat_soon(key))

    def _repeat_soon(self, key: Key) -> None:
        """Another recipient may be the same Alertmanager, whose alert has then just been resolved."""
        posts = self._posts.get(key, {})
        for name, last in posts.items():
            posts[name] = replace(last, repeat_at=datetime.now(UTC))
            last.task.add_done_callback(lambda _: self._wake(key))

    async def _send_withdrawal(
        self, unresolved: UnresolvedAlert, why: str, under_way: list[asyncio.Task[Receipt]]
    ) -> Receipt:
        alert = unresolved.resolution(why, datetime.now(UTC))
        for failures in range(_WITHDRAWAL_ATTEMPTS):
            await asyncio.sleep(backoff(failures, 1, 8))
            receipt = await self._tell(
                unresolved.sla, alert, unresolved.recipient, unresolved.connection, under_way
            )
            if receipt.error is None or not receipt.retryable:
                break
        if receipt.error:
            about = {**unresolved.sla.key._asdict(), "recipient": unresolved.recipient.connection}
            log.warning("could not tell of the end of a breach", error=receipt.error, **about)
        return receipt

    def _start_due(self, sla: DataSLA, view: View, now: datetime) -> dict[Attempt, asyncio.Task[Receipt]]:
        known, attempts = self._attempts.pop(sla.key, {}), {}
        recipients = {each.connection: each for each in sla.spec.notify}
        for alert, delivery in next_in_line(sla.status):
            attempt = attempt_of(alert, delivery)
            if attempt in known:
                attempts[attempt] = known.pop(attempt)
            elif delivery.retry_at and delivery.retry_at > now:
                if delivery.attempts < _AWAITED_ATTEMPTS:
                    self._busy_until = max(self._busy_until, delivery.retry_at + timedelta(seconds=1))
            elif recipient := recipients.get(delivery.connection):
                attempts[attempt] = self._start(sla, alert, recipient, view, now)
                attempts[attempt].add_done_callback(lambda _: self._wake(sla.key))
        if attempts:
            self._attempts[sla.key] = attempts
        return attempts

    def _repeat_due(self, sla: DataSLA, outcome: Outcome, view: View, now: datetime) -> list[datetime]:
        """Returns when to look again. The status does not count repeats."""
        assert isinstance(outcome.status, DataSLAStatus)
        alarms = []
        for alert, recipient in to_repeat(sla.but(status=outcome.status), now):
            last = self._posts.get(sla.key, {}).get(recipient.connection)
            if last is None or (last.repeat_at <= now and last.task.done()):
                task = self._start(sla, alert, recipient, view, now)
                task.add_done_callback(partial(_log_failed_repeat, sla.key, recipient.connection))
            alarms.append(last.repeat_at if last and last.repeat_at > now else now + REPEAT_EVERY)
        return alarms

    def _start(
        self, sla: DataSLA, alert: Alert, recipient: Recipient, view: View, now: datetime
    ) -> asyncio.Task[Receipt]:
        name = recipient.connection
        connection, first = view.get(Connection, name), self._under_way(sla.key, name)
        task = asyncio.create_task(self._tell(sla, alert, recipient, connection, first))
        self._posts.setdefault(sla.key, {})[name] = _Post(task, now + REPEAT_EVERY)
        return task

    def _under_way(self, key: Key, name: str) -> list[asyncio.Task[Receipt]]:
        """What a post must not overtake, such as the end of an earlier SLA of this name."""
        withdrawals = [task for task, to in self._withdrawals.items() if to == (key, name)]
        last = self._posts.get(key, {}).get(name)
        return [*withdrawals, last.task] if last else withdrawals

    async def _tell(
        self,
        sla: DataSLA,
        alert: Alert,
        recipient: Recipient,
        connection: Connection | None,
        first: Sequence[asyncio.Task[Receipt]],
    ) -> Receipt:
        if first:
            await asyncio.wait(first)
        body = payload(sla, alert, recipient)
        if recipient.format != "Alertmanager":
            return await self.send(connection, body, alert.id)
        receipt = await self.send(connection, body, alert.id, to_all=True)
        if not receipt.retryable and (classic := with_classic_labels(body)) != body:
            return await self.send(connection, classic, alert.id, to_all=True)
        return receipt

    async def send(
        self, connection: Connection | None, body: Json, alert_id: str, *, to_all: bool = False
    ) -> Receipt:
        try:
            return await post(await self._open(connection), body, alert_id, self._hosts, to_all=to_all)
        except (StageError, StoreError) as error:
            return Receipt(str(error))
        except Exception as error:
            # Without its text or trace, which could hold the URL.
            log.error("could not send an alert", error=type(error).__name__)
            return Receipt(f"a fault in Headrace ({type(error).__name__})")

    async def _open(self, connection: Connection | None) -> Endpoint:
        config = resolve_connection(connection.spec).model if connection else None
        if connection is None or not isinstance(config, Http):
            raise StageError("there is no valid http Connection of that name")
        if config.oauth2:
            raise StageError("only stages can use a Connection with oauth2")
        values = {}
        for option, ref in connection.spec.secrets.items():
            secret = await self._launcher.read_secret(connection.metadata.namespace, ref.name) or {}
            if ref.key not in secret:
                raise StageError(f"it needs the key '{ref.key}' of the Secret '{ref.name}'")
            values[option] = secret[ref.key].decode(errors="replace")
        # Loading the system's authorities takes tens of milliseconds.
        return await asyncio.to_thread(open_endpoint, config, values.get)


def _log_failed_repeat(sla: Key, recipient: str, task: asyncio.Task[Receipt]) -> None:
    if not task.cancelled() and (error := task.result().error):
        log.warning("could not repeat an alert", error=error, recipient=recipient, **sla._asdict())


def to_repeat(sla: DataSLA, now: datetime) -> Iterator[tuple[Alert, Recipient]]:
    """The latest alert, to each Alertmanager that has no first delivery under way.

    It keeps alerts only in memory, and its replicas do not share them. So its clients repeat an alert while
    it fires, and its end for a while.
    """
    alerts = sla.status.alerts
    if not alerts or (alerts[-1].state != "Breached" and now - alerts[-1].time > _REPEAT_END_FOR):
        return
    told = {each.connection for each in alerts[-1].deliveries if each.state != "Pending"}
    for recipient in sla.spec.notify:
        if recipient.format == "Alertmanager" and recipient.connection in told:
            yield alerts[-1], recipient
