"""One stage under test, with files on its other side, on the real engine."""

import json
import ssl
from dataclasses import dataclass

import trustme

from headrace.api.connection import ConnectionSpec
from headrace.plugin.context import OpenConnection
from headrace.plugin.tls import server_context
from headrace.stages.registry import connection_type
from tests.support.engine import Rig


class Flow(Rig):
    @property
    def out(self):
        return self.lines("out")

    @property
    def errors(self):
        return self.lines("errors")

    @property
    def state(self):
        return self.store.load(0).spec.state

    def values(self, field="n"):
        return [record[field] for record in self.out]

    def configure(self, **options):
        stage = next(each for each in self.pipeline["stages"] if each["name"] == "it")
        stage["config"] |= options
        return self

    def connect(self, type_, config, **secrets):
        (folder := self.folder / "secrets" / "keys").mkdir(parents=True, exist_ok=True)
        for option, value in secrets.items():
            (folder / option).write_text(value)
        references = {option: {"name": "keys", "key": option} for option in secrets}
        self.connections["c"] = {"type": type_, "config": config, "secrets": references}
        return self.configure(connection="c")

    def opened(self):
        """The Connection as `headrace check` has it."""
        spec = ConnectionSpec.model_validate(self.connections["c"])
        config = connection_type(spec.type).model_validate(spec.config)
        return OpenConnection("c", config, spec.secrets, self.mounts)

    def failure(self):
        self.arrange(new_run=True)
        report = self.engine()
        assert report.outcome == "Failed", report
        return report


def _files(name, lane):
    return {"name": name, "type": "files.write", "inputs": [lane], "config": {"path": name}}


def reading(folder, type_, **options):
    stages = [{"name": "it", "type": type_, "config": options}, _files("out", "it")]
    return Flow(folder, {"stages": [*stages, _files("errors", "*.errors")]}, {"checkpointInterval": "1s"})


def masked(flow):
    """Puts a mask of `email` between the origin and `out`."""
    config = {"fields": [{"name": "email", "method": "Hidden"}]}
    flow.pipeline["stages"][1:2] = [
        {"name": "mask", "type": "mask", "inputs": ["it"], "config": config},
        _files("out", "mask"),
    ]
    return flow


def writing(folder, type_, records, **options):
    folder.mkdir(exist_ok=True)
    lines = (each if isinstance(each, str) else json.dumps(each) for each in records)
    (folder / "in.jsonl").write_text("".join(f"{line}\n" for line in lines))
    stages = [
        {"name": "in", "type": "files.read", "config": {"path": "in.jsonl", "read": "All"}},
        {"name": "it", "type": type_, "inputs": ["in"], "config": options},
    ]
    return Flow(folder, {"stages": [*stages, _files("errors", "*.errors")]})


def numbered(*bounds):
    return [{"n": number} for number in range(*bounds)]


@dataclass
class Authority:
    ca: trustme.CA

    def __post_init__(self):
        self.pem = self.ca.cert_pem.bytes().decode()
        self.server = self.ca.issue_cert("127.0.0.1", "localhost")
        client = self.ca.issue_cert("client")
        self.client = {
            "clientCertificate": client.cert_chain_pems[0].bytes().decode(),
            "clientKey": client.private_key_pem.bytes().decode(),
        }
        self.serving = {
            "certificate": self.server.cert_chain_pems[0].bytes().decode(),
            "key": self.server.private_key_pem.bytes().decode(),
        }


def serving_context(authority, *, mutual=False) -> ssl.SSLContext:
    return server_context(*authority.serving.values(), authority.pem if mutual else None)
