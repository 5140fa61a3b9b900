"""Options and arguments that unrelated commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

OutputOption = Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="The format.")]
ManifestsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", readable=False, help="Files, folders, or - for standard input."),
]

PathArgument = Annotated[Path, typer.Argument(readable=False, help="A manifest file, or a folder of them.")]
PipelineOption = Annotated[str | None, typer.Option(help="Which Pipeline, if there are several.")]
JobOption = Annotated[str | None, typer.Option(help="Run this Job's Pipeline, with its parameters.")]
ParamOption = Annotated[list[str] | None, typer.Option(metavar="K=V", help="A parameter. Repeatable.")]
EnvSecretsOption = Annotated[
    bool, typer.Option("--env-secrets", help="Fill the key KEY of the Secret NAME from $NAME_KEY.")
]

StateOption = Annotated[
    Path | None, typer.Option("--state", help="The state folder of `headrace up`, in place of a cluster.")
]
NamespaceOption = Annotated[str | None, typer.Option("--namespace", "-n", help="The namespace.")]
AllNamespacesOption = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")]
ContextOption = Annotated[str | None, typer.Option("--context", help="The kubeconfig context.")]
KubeconfigOption = Annotated[Path | None, typer.Option("--kubeconfig", help="The kubeconfig file.")]

PortOption = Annotated[
    int | None,
    typer.Option(min=0, max=65535, help="The web page's port on loopback.", show_default="8642, or any free"),
]
