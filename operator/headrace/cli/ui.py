"""`headrace ui`: the web page, on loopback, with the user's own rights."""

from typing import Annotated

import typer

from headrace.cli.command import run_on
from headrace.cli.options import ContextOption, KubeconfigOption, NamespaceOption, PortOption, StateOption
from headrace.operations.client import NamespaceClient, Where


def register(app: typer.Typer) -> None:
    app.command()(ui)


def ui(
    state: StateOption = None,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    port: PortOption = None,
    browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Serve the topology as a web page, from a cluster or from the state of `headrace up`."""
    import asyncio
    import signal
    import webbrowser

    from headrace.web.serving import serve_locally
    from headrace.web.snapshot import read_snapshot

    async def serve(client: NamespaceClient) -> None:
        # A cluster that cannot be read is better told here than in the browser.
        await read_snapshot(client.store, client.namespace)
        ended = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ended.set)
        async with serve_locally(client.store, port, client.scope) as url:
            typer.echo(url)
            typer.echo("Serving the page; Ctrl-C ends.", err=True)
            if browser:
                await asyncio.to_thread(webbrowser.open, url)
            await ended.wait()

    run_on(Where(state, namespace, context=context, kubeconfig=kubeconfig), serve)
