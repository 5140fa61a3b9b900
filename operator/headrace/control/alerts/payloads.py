"""An alert in the form that each kind of recipient takes."""

import html
import re
from datetime import UTC, datetime, timedelta

from headrace.api.model import Json
from headrace.api.sla import Alert, DataSLA, Recipient
from headrace.api.wording import timestamp

# From each repeat. So long, that an operator which is down does not look like a recovery.
_FIRES_FOR = timedelta(hours=24)
_IMPACT_IN_WORDS = 10


def payload(sla: DataSLA, alert: Alert, recipient: Recipient) -> Json:
    forms = {"JSON": _plain, "Slack": _slack, "Alertmanager": _alertmanager}
    return forms[recipient.format](sla, alert, recipient)


def _plain(sla: DataSLA, alert: Alert, recipient: Recipient) -> Json:
    return {
        "id": alert.id,
        "status": "firing" if alert.state == "Breached" else "resolved",
        "state": alert.state,
        "namespace": sla.metadata.namespace,
        "sla": sla.name,
        **sla.spec.model_dump(include={"job", "topology", "metric", "min", "max", "alert_text"}),
        "value": alert.value,
        "summary": alert.summary,
        "cause": alert.cause,
        "impact": alert.impact,
        "breachedAt": timestamp(alert.breached_at),
        "time": timestamp(alert.time),
        "labels": recipient.labels,
    }


def _slack(sla: DataSLA, alert: Alert, _: Recipient) -> Json:
    title = {"Breached": "Breached", "Met": "Recovered"}.get(alert.state, "No longer measured")
    lines = [f"{title}: {sla.metadata.namespace}/{sla.name}", sla.spec.alert_text, alert.summary]
    lines.append(f"Impact: {_impact(alert)}" if alert.impact else None)
    # Slack acts on <!channel> and <url|label> even with its markup off.
    text = html.escape("\n".join(filter(None, lines)), quote=False)
    return {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


def _alertmanager(sla: DataSLA, alert: Alert, recipient: Recipient) -> Json:
    # The labels are the alert's identity there, so they hold nothing that changes during a breach.
    labels = {"alertname": "DataSLABreached", **recipient.labels, "namespace": sla.metadata.namespace}
    annotations = {
        "summary": alert.summary,
        "description": sla.spec.alert_text,
        "cause": alert.cause,
        "impact": _impact(alert),
    }
    ends_at = datetime.now(UTC) + _FIRES_FOR if alert.state == "Breached" else alert.time
    return [
        {
            "labels": {**labels, "sla": sla.name},
            "annotations": {name: text for name, text in annotations.items() if text},
            "startsAt": timestamp(alert.breached_at),
            # An end before the start is refused, and another leader's clock may be behind.
            "endsAt": timestamp(max(ends_at, alert.breached_at)),
        }
    ]


def with_classic_labels(alerts: Json) -> Json:
    """For an Alertmanager that takes only letters, digits and _ in a label's name, as before 0.27."""

    def classic(name: str) -> str:
        return re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)

    return [{**each, "labels": {classic(k): v for k, v in each["labels"].items()}} for each in alerts]


def _impact(alert: Alert) -> str:
    return ", ".join(alert.impact[:_IMPACT_IN_WORDS]) + (", …" if alert.impact[_IMPACT_IN_WORDS:] else "")
