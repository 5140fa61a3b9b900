"""`headrace operator`: what the chart runs."""

import re
from typing import Annotated, Literal

import typer

from headrace.cli.tuning import import_structlog_alone


def register(app: typer.Typer) -> None:
    app.command()(operator)


def operator(
    engine_image: Annotated[str, typer.Option(help="The image of engine pods.")],
    engine_image_pull_policy: Annotated[
        Literal["Always", "IfNotPresent", "Never"], typer.Option(help="When nodes pull it.")
    ] = "IfNotPresent",
    engine_image_pull_secret: Annotated[
        list[str] | None, typer.Option(help="A pull Secret in each Job's namespace. Repeatable.")
    ] = None,
    engine_policy: Annotated[
        str, typer.Option(help="What a podTemplate may give an engine: the chart's enginePolicy, as JSON.")
    ] = "{}",
    namespace: Annotated[
        list[str] | None, typer.Option(help="A namespace to serve. Repeatable.", show_default="all")
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(
            help="Serve namespaces labelled headrace.dev/shard=NAME; 'default' takes unlabelled ones too.",
            metavar="NAME",
            show_default="no shards",
        ),
    ] = None,
    lease_namespace: Annotated[
        str | None, typer.Option(help="Where the Lease is.", show_default="its own")
    ] = None,
    lease_name: Annotated[
        str | None,
        typer.Option(
            help="Of the replicas that share it, one leads.", show_default="headrace, or headrace-SHARD"
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.", show_default="all")] = "",
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="Serves /healthz, /readyz and /metrics.")
    ] = 8080,
    webhook_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Takes git hosts' push notices.", show_default="none")
    ] = None,
    web_port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65535, help="Serves the web page to holders of a token.", show_default="none"
        ),
    ] = None,
    allowed_host: Annotated[
        list[str] | None,
        typer.Option(
            help="A host, such as *.example.com, for alerts and lineage. Repeatable.", show_default="all"
        ),
    ] = None,
    workers: Annotated[int, typer.Option(min=1, help="How many resources are reconciled at once.")] = 8,
    relist_seconds: Annotated[
        float, typer.Option(min=1, help="How often to list all, in case a watch is silent.")
    ] = 60,
    log_format: Annotated[Literal["json", "text"], typer.Option(help="The form of log lines.")] = "json",
) -> None:
    """Run the operator against a cluster. The chart does this for you."""
    _check_shard(shard, namespace)
    # The default shard keeps the name, so that an operator that becomes it hands over as in any upgrade.
    lease_name = lease_name or ("headrace" if shard in (None, "default") else f"headrace-{shard}")
    import_structlog_alone()

    import asyncio
    from functools import partial

    from pydantic import ValidationError

    from headrace.backends.kube.operator import Options, run_operator
    from headrace.backends.kube.pod import EngineImage
    from headrace.backends.kube.policy import EnginePolicy
    from headrace.cli.logs import configure_logging
    from headrace.control.loop.controller import Settings
    from headrace.web.serving import serve_in_cluster

    try:
        policy = EnginePolicy.model_validate_json(engine_policy)
    except ValidationError as error:
        first = error.errors()[0]
        problem = " ".join([*map(str, first["loc"]), first["msg"]])
        raise typer.BadParameter(problem, param_hint="--engine-policy") from None
    configure_logging(as_json=log_format == "json")
    image = EngineImage(engine_image, engine_image_pull_policy, engine_image_pull_secret or ())
    loop = Settings(sorted(set(namespace or ())), workers, relist_seconds, allowed_host or ())
    page = (
        partial(serve_in_cluster, namespaces=loop.namespaces, host=host, port=web_port) if web_port else None
    )
    if not asyncio.run(
        run_operator(
            Options(image, loop, lease_namespace, lease_name, host, port, webhook_port, page, policy, shard)
        )
    ):
        raise typer.Exit(1)


def _check_shard(shard: str | None, namespaces: list[str] | None) -> None:
    if shard is None:
        return
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", shard):
        problem = "it takes up to 63 lower-case letters, digits and inner hyphens"
        raise typer.BadParameter(problem, param_hint="--shard")
    if namespaces:
        raise typer.BadParameter("a shard's namespaces are chosen by their label", param_hint="--namespace")
