"""Finds new columns that a destination cannot store, as a second one in plain text.

That is breaking if another Job's edit brings the column. A Job that does it to itself is only warned.
"""

import re
from collections.abc import Iterator, Mapping

from headrace.analysis.impact.findings import Affected, Finding, change_name, merged
from headrace.analysis.impact.handovers import Handovers
from headrace.analysis.lineage import Column, Columns, Deployment
from headrace.plugin.config import DestinationConfig
from headrace.plugin.contract import Write
from headrace.sql.fields import lowered

_CODE = "ColumnRefused"


def refused_columns(
    handovers: Handovers, before: Mapping[str, Deployment], after: Mapping[str, Deployment]
) -> list[Finding]:
    found = []
    for (job, stage), new in handovers.after.destinations.items():
        write = _write(after[job], stage)
        if not (write.takes_one_column or write.name_pattern):
            continue
        earlier = {
            name: columns
            for (its, name), columns in handovers.before.destinations.items()
            if its == job and _write(before[job], name) == write
        }
        old = earlier.get(stage) or next(iter(earlier.values()), None)
        for column, how in _refused(write, old, new, handovers):
            victim = Affected(job=job, stage=stage, how=how)
            causes = handovers.first(column.history, handovers.is_gained) if old else []
            causes = [each for each in causes if each.job in handovers.changed]
            found += [
                Finding(
                    severity="Breaking",
                    code=_CODE,
                    job=each.job,
                    message=f"{each.job} now writes '{handovers.new(each).name}' to {each.place}",
                    dataset=each.place,
                    column=handovers.new(each).name,
                    affected=[victim],
                    name=change_name(after[each.job].job.spec.pipeline_name, "add", each.name),
                )
                for each in causes
            ]
            if not causes and job in handovers.changed:
                message = f"{job} would fail to write '{column.name}'"
                own = Finding(severity="Warning", code=_CODE, job=job, message=message, column=column.name)
                found.append(own.but(affected=[victim]))
    return merged(found)


def _write(deployment: Deployment, stage: str) -> Write:
    config = deployment.resolved[0].nodes[stage].config
    return (config.table_write(None) if isinstance(config, DestinationConfig) else None) or Write()


def _refused(
    write: Write, old: Columns | None, new: Columns, handovers: Handovers
) -> Iterator[tuple[Column, str]]:
    """`old` is what the destination took without complaint, if it has run with these options."""
    stored = [x for key, x in new.known.items() if new.has(key) and key not in lowered(write.partitions)]
    added = [each for each in stored if old is None or handovers.gains(old.get(each.name), each)]
    # Unless one has gone, the column that it has taken so far is still there, whatever its name.
    keeps_one = old is not None and not any(
        handovers.loses(old.get(name), new.get(name)) for name in ("", *old.known, *new.known)
    )
    for each in added:
        if write.takes_one_column and (len(stored) > 1 or keeps_one):
            yield each, "takes records of one field"
        elif write.name_pattern and not re.fullmatch(write.name_pattern, each.name):
            yield each, f"takes only names that match {write.name_pattern}"
