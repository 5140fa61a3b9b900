"""A RabbitMQ broker on loopback, and a client to look at it with."""

import asyncio
import json
import os
from contextlib import contextmanager
from dataclasses import dataclass

import aiormq
from yarl import URL

from tests.support.servers import Package, free_port, program, serving
from tests.support.waiting import eventually

RABBITMQ = Package(binary="rabbitmq-server", conda="rabbitmq-server=4")
PASSWORD = "hunter2%41/@:"
# Each user's patterns for configure, write and read.
_USERS = {"ada": (".*", ".*", ".*"), "reader": ("^own", "^$", "^own")}
_DEFINITIONS = {
    "vhosts": [{"name": "/"}],
    "users": [{"name": name, "password": PASSWORD, "tags": []} for name in _USERS],
    "permissions": [
        {"user": name, "vhost": "/", "configure": configure, "write": write, "read": read}
        for name, (configure, write, read) in _USERS.items()
    ],
}


@dataclass
class Rabbit:
    port: int
    tls_port: int

    def do(self, work):
        async def connected():
            url = URL(f"amqp://127.0.0.1:{self.port}/").with_user("ada").with_password(PASSWORD)
            async with aiormq.connect(url) as connection:
                return await work(await connection.channel())

        return asyncio.run(connected())

    def declare(self, queue, **arguments):
        self.do(lambda channel: channel.queue_declare(queue, durable=True, arguments=arguments))

    def send(self, queue, records):
        bodies = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in records]
        self.do(
            lambda channel: asyncio.gather(*(channel.basic_publish(b, routing_key=queue) for b in bodies))
        )

    def waiting(self, queue):
        return self.do(lambda channel: channel.queue_declare(queue, passive=True)).message_count


@contextmanager
def broker(folder, authority):
    server, rabbit, mapper = program(RABBITMQ), Rabbit(free_port(), free_port()), free_port()
    for name, text in {"ca": authority.pem, **authority.serving}.items():
        (folder / name).write_text(text)
    (folder / "definitions.json").write_text(json.dumps(_DEFINITIONS))
    (folder / "plugins").write_text("[].")
    (folder / "rabbitmq.conf").write_text(f"""
        listeners.tcp.1 = 127.0.0.1:{rabbit.port}
        listeners.ssl.1 = 127.0.0.1:{rabbit.tls_port}
        distribution.listener.interface = 127.0.0.1
        ssl_options.cacertfile = {folder}/ca
        ssl_options.certfile = {folder}/certificate
        ssl_options.keyfile = {folder}/key
        ssl_options.verify = verify_peer
        ssl_options.fail_if_no_peer_cert = true
        definitions.import_backend = local_filesystem
        definitions.local.path = {folder}/definitions.json
    """)
    environment = {
        "PATH": f"{server.parent}:{os.environ['PATH']}",
        "HOME": folder,
        "LANG": "C.UTF-8",
        "ERL_EPMD_PORT": mapper,
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_DIST_PORT": free_port(),
        "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
        "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
        "RABBITMQ_MNESIA_BASE": folder / "data",
        "RABBITMQ_LOG_BASE": folder,
        "RABBITMQ_LOGS": "-",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
    }
    options = {"env": {name: str(value) for name, value in environment.items()}, "cwd": folder}
    # Left to itself, Erlang would start its port mapper as a daemon that outlives the tests.
    with (
        serving([server.with_name("epmd")], mapper, folder / "log", **options),
        serving([server], rabbit.tls_port, folder / "log", **options),
    ):
        eventually(lambda: "Server startup complete" in (folder / "log").read_text(), timeout=120)
        yield rabbit
