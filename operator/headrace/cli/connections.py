"""`headrace check`, `discover` and `slots`: they connect from here, with Connections read from manifests."""

from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.options import EnvSecretsOption, OutputOption, PathArgument
from headrace.cli.output import Table, finish
from headrace.operations.answer import Answer

if TYPE_CHECKING:
    from headrace.plugin.probe import Found

ConnectionOption = Annotated[str | None, typer.Option(help="Which Connection, if there are several.")]


def register(app: typer.Typer) -> None:
    for command in (check, discover, slots):
        app.command()(command)


def check(
    path: PathArgument,
    connection: Annotated[str | None, typer.Option(help="Only this Connection.")] = None,
    env_secrets: EnvSecretsOption = False,
    output: OutputOption = "text",
) -> None:
    """Try each Connection, and say what it can be used for and what a run would stop at."""
    from headrace.operations.connections import check_all, opened

    with opened(path, connection, env_secrets=env_secrets) as connections:
        checks = check_all(path, connections)
    passed = all(each.result != "Failed" for _, each in checks)
    data = {"passed": passed, "checks": [{"connection": name, **each.model_dump()} for name, each in checks]}
    rows = [(name, each.name, each.result, each.detail) for name, each in checks]
    finish(
        Table(data, is_done=passed, headings=("CONNECTION", "CHECK", "RESULT", "DETAIL"), rows=rows), output
    )


def discover(
    path: PathArgument,
    pattern: Annotated[
        str | None,
        typer.Argument(help="A name, or a pattern such as 'sales.*'. One match lists its columns."),
    ] = None,
    connection: ConnectionOption = None,
    env_secrets: EnvSecretsOption = False,
    output: OutputOption = "text",
) -> None:
    """List what a Connection has to read: tables with their columns, types and keys, or topics."""
    from headrace.operations.connections import discover_in, only, opened

    with opened(path, connection, env_secrets=env_secrets) as connections:
        chosen = only(connections)
        found = discover_in(chosen, pattern)
    data = {"connection": chosen.name, "found": [each.model_dump(by_alias=True) for each in found]}
    if not found:
        text = f"nothing matches '{pattern}'" if pattern else "found nothing"
        finish(Answer(data, text, is_done=not pattern), output)
    has_one_match = pattern and len(found) == 1 and found[0].columns
    finish(_columns(found[0], data) if has_one_match else _listing(found, data), output)


def _listing(found: list["Found"], data: object) -> Table:
    rows = []
    for each in found:
        cells = (each.rows, len(each.columns), ",".join(each.keys), ",".join(each.methods))
        rows.append((each.name, each.kind, *(cell or "-" for cell in cells)))
    return Table(data, headings=("NAME", "KIND", "ROWS", "COLUMNS", "KEYS", "METHODS"), rows=rows)


def _columns(found: "Found", data: object) -> Table:
    rows = [
        (each.name, each.type, "yes" if each.nullable else "no", "yes" if each.name in found.keys else "")
        for each in found.columns
    ]
    text = f"{found.name} ({found.kind}): {', '.join(found.methods) or 'not readable'}"
    return Table(data, text, headings=("COLUMN", "TYPE", "NULLABLE", "KEY"), rows=rows)


def slots(
    path: PathArgument,
    connection: ConnectionOption = None,
    drop: Annotated[
        str | None,
        typer.Option(metavar="SLOT", help="Drop this slot and its publication. Its Job must reset."),
    ] = None,
    env_secrets: EnvSecretsOption = False,
    output: OutputOption = "text",
) -> None:
    """List the replication slots that Jobs keep in a PostgreSQL database, or drop one."""
    from headrace.operations.connections import only, opened, slots_in

    with opened(path, connection, env_secrets=env_secrets) as connections:
        kept = slots_in(only(connections), drop)
    rows = [(each.name, "yes" if each.active else "no", each.retention) for each in kept]
    text = f"dropped {drop}" if drop else "" if kept else "no Job keeps a slot in this database"
    data = {"dropped": drop, "slots": [each.dump() for each in kept]}
    finish(Table(data, text, headings=("SLOT", "ACTIVE", "WAL"), rows=rows), output)
