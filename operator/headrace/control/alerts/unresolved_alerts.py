"""Who has heard of a breach, and has yet to hear of its end.

A deleted SLA has no status to keep an alert in, and a finalizer would hold up the deletion of a namespace
whose operator is gone. So this is kept in memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from headrace.api.connection import Connection
from headrace.api.model import digest
from headrace.api.sla import Alert, DataSLA, Recipient
from headrace.reconcile.view import View


@dataclass(frozen=True)
class UnresolvedAlert:
    sla: DataSLA
    breach: Alert
    recipient: Recipient
    # As last seen, since it is often deleted together with the SLA.
    connection: Connection | None

    def is_kept_by(self, sla: DataSLA) -> bool:
        """Whether that SLA's own status will tell this recipient."""
        is_listed = any(_identity(each) == _identity(self.recipient) for each in sla.spec.notify)
        return is_listed and sla.metadata.uid == self.sla.metadata.uid

    def settlement(self, why: str, now: datetime) -> Alert:
        id_ = digest([self.breach.id, "withdrawn"])[-20:]
        return self.breach.but(id=id_, state="Inactive", time=now, summary=why, value=None, impact=[])


def _identity(recipient: Recipient) -> tuple[str, dict[str, str] | None]:
    """To Alertmanager, other labels make another alert."""
    return recipient.connection, recipient.labels if recipient.format == "Alertmanager" else None


def unresolved_alerts_of(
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
