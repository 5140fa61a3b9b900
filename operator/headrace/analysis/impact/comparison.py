"""Everything that one set of Jobs would break of what another set relies on."""

from collections import Counter
from collections.abc import Collection, Mapping

from headrace.analysis.impact.column_order import Orders
from headrace.analysis.impact.columns import column_findings, missing_columns
from headrace.analysis.impact.findings import Finding
from headrace.analysis.impact.handovers import Handovers
from headrace.analysis.impact.layouts import layout_findings
from headrace.analysis.impact.masks import unmasked_columns
from headrace.analysis.impact.records import record_findings
from headrace.analysis.impact.refusals import refused_columns
from headrace.analysis.impact.rereading import contents, reads_again, rereaders
from headrace.analysis.impact.respelling import mask_keys, respelt_columns
from headrace.analysis.impact.uniqueness import repeated_keys, unique_keys
from headrace.analysis.impact.writers import lost_writers
from headrace.analysis.lineage import Deployment, connect, trace

_ORDER = ("Breaking", "Warning", "Unknown")


def compare(
    before: Mapping[str, Deployment],
    after: Mapping[str, Deployment],
    allowed: Collection[str] = (),
    rolled_back: Collection[str] = (),
) -> list[Finding]:
    """`allowed` has names of changes, and `rolled_back` of Jobs. The worst findings come first."""
    changed = {
        name for name, each in after.items() if name not in before or _essence(before[name]) != _essence(each)
    }
    if not changed and before.keys() == after.keys():
        return []
    handovers = Handovers(trace(before), trace(after), changed)
    lineages = (handovers.before, handovers.after)
    stopped, again = list(lost_writers(before, after)), rereaders(before, after, lineages)
    told = {(each.job, each.dataset) for each in stopped}
    columns = list(column_findings(handovers, after, again))
    broken = {
        (each.job, each.dataset, each.column, x.job) for each in columns if each.name for x in each.affected
    }
    findings = [
        *columns,
        *(
            each
            for each in respelt_columns(handovers, before, after, again)
            if any((each.job, each.dataset, each.column, x.job) not in broken for x in each.affected)
        ),
        *stopped,
        *(each for each in layout_findings(before, after, lineages) if (each.job, each.dataset) not in told),
        *record_findings(before, after, lineages),
        *repeated_keys(before, after, lineages),
        *unmasked_columns(before, after, (handovers.before.flow, handovers.after.flow), changed),
        *refused_columns(handovers, before, after),
        *missing_columns(handovers),
    ]
    # The operator and a run hold a Job to what it hid itself, whatever its writers now do: they may not have
    # run yet, and their earlier data is still there.
    exposed = changed & {each.reader.job for each in handovers.after.feeds if each.writers}
    named = {each.name for each in findings if each.name}
    for job in sorted(exposed & before.keys()):
        findings += [
            each for each in unmasking(before[job], after[job]) if each.name and each.name not in named
        ]
    excused = (_excused(each, allowed, rolled_back) for each in findings)
    return sorted(excused, key=lambda each: (_ORDER.index(each.severity), not each.blocks))


def unmasking(before: Deployment, after: Deployment) -> list[Finding]:
    """What one Job would show that it hid, which can be told without looking at any other Job."""
    name = after.job.name
    return list(
        unmasked_columns({name: before}, {name: after}, (connect([before]), connect([after])), [name])
    )


def may_break(before: Deployment, after: Deployment) -> bool:
    """False if the Job hands over just what it did, which can be told without looking at any other Job."""
    if not any(each.writes and not each.dataset.pod_local for each in before.footprint.accesses):
        return False
    return _handed_over(before) != _handed_over(after)


def meets_earlier_data(deployment: Deployment) -> bool:
    """Whether it reads a dataset again in each run, so that its change must suit what is there already."""
    accesses, own = deployment.footprint.accesses, {deployment.job.name: deployment}
    return any(not each.writes and not each.dataset.pod_local and reads_again(each, own) for each in accesses)


def _handed_over(deployment: Deployment) -> object:
    lineage = trace({deployment.job.name: deployment})
    datasets = {(each.dataset, each.writes, each.errors_only) for each in deployment.footprint.accesses}
    # The type of a formula may depend on what another Job writes, so the formulas themselves count.
    formulas = [each for stage in lineage.stages for each in stage.formulas]
    stored = (each for each in deployment.footprint.accesses if each.writes and each.dataset.layout)
    orders = Orders({deployment.job.name: deployment}, lineage)
    positions = [orders.written_by(x) for x in stored if x.dataset.layout and x.dataset.layout.delimiter]
    writers = (each for each in deployment.footprint.accesses if each.writes)
    records = Counter((x.dataset.id, contents(x, {deployment.job.name: deployment})) for x in writers)
    return (
        datasets,
        lineage.outputs,
        formulas,
        positions,
        records,
        unique_keys(deployment),
        mask_keys(deployment),
    )


def _essence(deployment: Deployment) -> object:
    pipeline = deployment.pipeline
    given, accesses = deployment.job.spec.parameters, deployment.footprint.accesses
    return (
        pipeline.stages,
        pipeline.parameters,
        pipeline.error_records,
        given,
        accesses,
        deployment.job.spec.task,
        mask_keys(deployment),
    )


def _excused(finding: Finding, allowed: Collection[str], rolled_back: Collection[str]) -> Finding:
    # Going back mends a broken reader, but what has been shown cannot be taken back.
    if finding.name and finding.job in rolled_back and not finding.is_leak:
        return finding.but(excused_by="Rollback")
    return finding.but(excused_by="Annotation") if finding.name in allowed else finding
