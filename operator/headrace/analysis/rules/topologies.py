"""Topologies and DataSLAs that the API server takes, and that would not do what they seem to."""

import re
from collections.abc import Iterator

from headrace.analysis.issues import issue
from headrace.api.model import seconds
from headrace.api.pipeline import Issue
from headrace.api.sla import DataSLASpec
from headrace.api.topology import TopologySpec

_PROMETHEUS_LABEL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def check_topology(spec: TopologySpec) -> Iterator[Issue]:
    for index, test in enumerate(spec.selector.match_expressions if spec.selector else ()):
        if bool(test.values) != (test.operator in ("In", "NotIn")):
            message = f"the operator {test.operator} {'takes no' if test.values else 'needs'} values"
            yield issue("InvalidValue", ("spec", "selector", "matchExpressions", index), message)


def check_sla(spec: DataSLASpec) -> Iterator[Issue]:
    for name, bound in (("min", spec.min), ("max", spec.max)):
        if bound is not None and bound < 0:
            yield issue("InvalidValue", ("spec", name), f"{spec.metric} is never below 0")
        elif bound is not None and bound > 1 and spec.metric == "ErrorRatio":
            message = f"ErrorRatio is a fraction: for {bound:g}%, write {bound / 100:g}"
            yield issue("InvalidValue", ("spec", name), message, "Warning")
    if seconds(spec.window) < 1:
        yield issue("InvalidValue", ("spec", "window"), "a window under 1s counts as 1s", "Warning")
    first = {each.connection: index for index, each in reversed(list(enumerate(spec.notify)))}
    for index, recipient in enumerate(spec.notify):
        if first[recipient.connection] != index:
            message = f"the Connection '{recipient.connection}' is notified twice"
            yield issue("DuplicateRecipient", ("spec", "notify", index), message)
        for label in recipient.labels if recipient.format == "Alertmanager" else ():
            if label in ("namespace", "sla"):
                message = (
                    f"the label '{label}' names the DataSLA, so this value is not sent: use another name"
                )
                yield issue("InvalidValue", ("spec", "notify", index, "labels"), message, "Warning")
            elif not _PROMETHEUS_LABEL.fullmatch(label):
                message = f"an older Alertmanager refuses the label '{label}': use letters, digits and _"
                yield issue("InvalidValue", ("spec", "notify", index, "labels"), message, "Warning")
