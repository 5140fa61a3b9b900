"""`headrace doctor`: whether a cluster is fit to run Jobs."""

import typer

from headrace.cli.command import run_or_exit
from headrace.cli.options import ContextOption, KubeconfigOption, NamespaceOption, OutputOption
from headrace.cli.output import Table, finish
from headrace.operations.client import Where


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    output: OutputOption = "text",
) -> None:
    """Check a cluster's CRDs, operator, rights, versions, image and slots. Exits with 1 if a check fails."""
    from headrace.operations.doctor import examine

    findings = run_or_exit(examine(Where(None, namespace, False, context, kubeconfig)))
    is_fit = all(each.result != "Failed" for each in findings)
    data = {"healthy": is_fit, "checks": [each._asdict() for each in findings]}
    finish(Table(data, is_done=is_fit, headings=("CHECK", "RESULT", "MESSAGE"), rows=findings), output)
