"""The cases of `benchmarks.growth` that read from a server, a sender or a tap, all on loopback."""

import json
import os
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import trustme
import yaml

from benchmarks.growth_cases import Case, Command, resource, running, stage
from tests.stages.messages import rabbit
from tests.stages.messages.flows import Authority
from tests.support import mysql, postgres
from tests.support.servers import free_port, listens

# Each server starts when a case first needs it, and ends with this.
SERVERS = ExitStack()
_PAGE = 100
# MySQL refuses a statement of more than 16 MB.
_ROWS_OF_A_STATEMENT = 10_000
_TABLE = "CREATE TABLE t (id bigint PRIMARY KEY, name varchar(40), price decimal(10, 2))"
_TAP = """
import json, sys
def say(**message): print(json.dumps(message))
fields = {"id": {"type": "integer"}, "name": {"type": "string"}}
say(type="SCHEMA", stream="t", key_properties=["id"], schema={"type": "object", "properties": fields})
for n in range(int(sys.argv[1])):
    say(type="RECORD", stream="t", record={"id": n, "name": f"name {n}"})
    if n % 1000 == 999: say(type="STATE", value={"bookmarks": {"t": {"id": n}}})
"""


def _records(numbers: range) -> list[dict[str, object]]:
    return [{"id": n, "name": f"name {n}"} for n in numbers]


def _connected(
    folder: Path, size: int, type_: str, connection: dict[str, object], **config: object
) -> Command:
    command = running(folder, size, stage("a", type_, connection="source", **config))
    with (folder / "p.yaml").open("a") as file:
        yaml.safe_dump(resource("Connection", "source", **connection), file, explicit_start=True)
    return replace(command, arguments=[*command.arguments, "--env-secrets"])


@cache
def _postgres() -> postgres.Server:
    return SERVERS.enter_context(postgres.postgres_server())


@cache
def _mysql() -> mysql.Server:
    return SERVERS.enter_context(mysql.mysql_server())


def _rows(system: str, numbers: range) -> str:
    if system == "postgres":
        return f"SELECT n, 'name ' || n, n % 997 + 0.5 FROM generate_series({numbers[0]}, {numbers[-1]}) n"
    return "VALUES " + ",".join(f"({n}, 'name {n}', {n % 997}.5)" for n in numbers)


def _parts(numbers: range, size: int) -> list[range]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def table(system: str, method: str, *, changes_at_once: int | None = None, **options: str) -> Case:
    """With `changes_at_once`, the rows come after the first run, in transactions of at most so many."""

    def case(folder: Path, size: int) -> Command:
        database = (_postgres() if system == "postgres" else _mysql()).database()
        database.run(_TABLE)

        def fill() -> None:
            rows, step = range(size), changes_at_once or _ROWS_OF_A_STATEMENT
            with database.connect() as connection, connection.cursor() as cursor:
                for transaction in _parts(rows, step):
                    cursor.execute("BEGIN")
                    for statement in _parts(transaction, _ROWS_OF_A_STATEMENT):
                        cursor.execute(f"INSERT INTO t {_rows(system, statement)}")
                    cursor.execute("COMMIT")

        tables = [{"name": "t", "method": method, **options}]
        command = _connected(folder, size, f"{system}.read", database.spec(), tables=tables)
        if changes_at_once:
            return replace(command, after_first_run=fill, leaves=())
        fill()
        # A first copy begins with a truncate.
        return replace(command, records=size + (method == "LogBased"))

    return case


class _Pages(BaseHTTPRequestHandler):
    """The path says how many there are."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        pages, page = int(url.path.strip("/")), int(dict(parse_qsl(url.query)).get("page", "1").lstrip("p"))
        items = _records(range((page - 1) * _PAGE, min(page, pages) * _PAGE))
        body = json.dumps({"items": items, "next": f"p{page + 1}" if page < pages else None}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@cache
def _site() -> int:
    server = SERVERS.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Pages))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    SERVERS.callback(server.shutdown)
    return server.server_port


def pages(**paging: object) -> Case:
    def case(folder: Path, size: int) -> Command:
        site: dict[str, object] = {"type": "http", "config": {"url": f"http://127.0.0.1:{_site()}/{size}"}}
        options = {"recordsPath": "items", "paging": {"parameter": "page", **paging}}
        return _connected(folder, _PAGE * size, "http.poll", site, **options)

    return case


@cache
def _rabbit() -> rabbit.Rabbit:
    folder = Path(SERVERS.enter_context(tempfile.TemporaryDirectory()))
    return SERVERS.enter_context(rabbit.broker(folder, Authority(trustme.CA())))


def queue(folder: Path, size: int) -> Command:
    broker, name = _rabbit(), f"queue{folder.name}"
    broker.declare(name)
    for first in range(0, size, 1000):
        broker.send(name, _records(range(first, min(first + 1000, size))))
    connection: dict[str, object] = {
        "type": "amqp",
        "config": {"host": "127.0.0.1", "port": broker.port, "username": "ada"},
        "secrets": {"password": {"name": "amqp", "key": "password"}},
    }
    return replace(_connected(folder, size, "amqp.read", connection, queue=name), leaves=())


def lines(folder: Path, size: int) -> Command:
    port = free_port()

    def send() -> None:
        listens(port)
        with socket.create_connection(("127.0.0.1", port)) as sender:
            sender.sendall("".join(f"{json.dumps(each)}\n" for each in _records(range(size))).encode())
            sender.shutdown(socket.SHUT_WR)
            # The other end closes once it has taken all.
            sender.recv(1)

    return replace(running(folder, size, stage("a", "socket.read", host="127.0.0.1", port=port)), send=send)


def tap(folder: Path, size: int) -> Command:
    (script := folder / "tap.py").write_text(_TAP)
    config = {"command": sys.executable, "args": [str(script), str(size)], "catalog": "None"}
    return running(folder, size, stage("a", "singer.read", **config))


def _database_cases(label: str, system: str, rows: int, changes: int) -> dict[str, tuple[Case, int]]:
    return {
        f"{label} FullTable": (table(system, "FullTable"), rows),
        f"{label} Incremental": (table(system, "Incremental", replicationKey="id"), rows),
        f"{label} LogBased, first copy": (table(system, "LogBased"), rows),
        f"{label} LogBased, small transactions": (table(system, "LogBased", changes_at_once=10), changes),
        f"{label} LogBased, one transaction": (table(system, "LogBased", changes_at_once=10**9), changes),
    }


os.environ.update(
    POSTGRES_PASSWORD=postgres.PASSWORD, MYSQL_PASSWORD=mysql.PASSWORD, AMQP_PASSWORD=rabbit.PASSWORD
)
SOURCE_CASES: dict[str, tuple[Case, int]] = {
    **_database_cases("PostgreSQL", "postgres", 600_000, 120_000),
    **_database_cases("MySQL", "mysql", 120_000, 80_000),
    "http.poll, pages by token": (pages(type="Token", path="next"), 100),
    "http.poll, pages by number": (pages(type="Page", start=1), 40),
    "amqp.read": (queue, 2_500),
    "socket.read": (lines, 50_000),
    "singer.read": (tap, 40_000),
}
