"""Writes PipelineWise projects, imports them with the command, and runs the result in an engine."""

import base64
import hashlib
import hmac
import json

import yaml
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from headrace.operations.offsets import _with_offsets, parse_offsets
from tests.importers.imported import Imported
from tests.support.engine import Rig

LOGIN = {"host": "db", "port": 5432, "user": "etl", "password": "tr0ub4dor&3", "dbname": "shop"}


def table(name, method=None, **more):
    return {"table_name": name, **({"replication_method": method} if method else {}), **more}


def tap(*tables, kind="postgres", db_conn=LOGIN, schema=None, **more):
    schemas = [
        {"source_schema": "public", "target_schema": "Clear", "tables": list(tables), **(schema or {})}
    ]
    return {
        "id": "shop",
        "type": f"tap-{kind}",
        "db_conn": db_conn,
        "target": "dwh",
        "schemas": schemas,
        **more,
    }


def target(kind="postgres", db_conn=None):
    return {"id": "dwh", "type": f"target-{kind}", "db_conn": db_conn or LOGIN | {"dbname": "dwh"}}


def vaulted(text, password):
    salt, fill = bytes(range(32)), 16 - len(text.encode()) % 16
    keys = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 10_000, 80)
    cipher = Cipher(algorithms.AES(keys[:32]), modes.CTR(keys[64:]))
    sealed = cipher.encryptor().update(text.encode() + bytes([fill]) * fill)
    parts = (salt, hmac.digest(keys[32:64], sealed, "sha256"), sealed)
    return "$ANSIBLE_VAULT;1.1;AES256\n" + "\n".join(each.hex() for each in parts).encode().hex()


class ImportedTap(Imported):
    pipeline = "shop"

    def said(self, kind):
        return "\n".join(each["message"] for source in self.report["sources"] for each in source[kind])

    @property
    def everything(self):
        """All that was printed or written, but for the file of secrets."""
        files = (each for each in (self.folder / "manifests").glob("*") if each.name != "secrets.yaml")
        return json.dumps(self.report) + "".join(each.read_text() for each in files)

    @property
    def secrets(self):
        return {
            f"{each['metadata']['name']}/{key}": base64.b64decode(value).decode()
            for each in yaml.safe_load_all((self.folder / "manifests/secrets.yaml").read_text())
            for key, value in each["data"].items()
        }

    def rig(self, **replaced):
        """With the secrets and the offsets that the import wrote."""
        rig = Rig(self.folder, self.spec(), {}, self.connections() | replaced, lineage=self.folder.name)
        for name, value in self.secrets.items():
            (rig.mounts.secrets / name).parent.mkdir(parents=True, exist_ok=True)
            (rig.mounts.secrets / name).write_text(value)
        if (file := self.folder / "manifests/shop.offsets").exists():
            rig.arrange()
            stored = rig.store.swap(rig.checkpoints.grant(0, epoch := rig.checkpoints.next_epoch).resource)
            offsets = parse_offsets(file.name, file.read_bytes())
            rig.store.swap(stored.but(spec=_with_offsets(stored.spec, offsets, [], epoch)))
        return rig


def imported(folder, tap_, target_=None, *arguments, bookmarks=None, code=0):
    """A file is given as its text, or as what it holds."""
    (folder / "project").mkdir(exist_ok=True)
    for name, each in {"tap_shop": tap_, "target_dwh": target_ or target()}.items():
        (folder / f"project/{name}.yml").write_text(each if isinstance(each, str) else yaml.safe_dump(each))
    if bookmarks is not None:
        (folder / "home/dwh/shop").mkdir(parents=True, exist_ok=True)
        (folder / "home/dwh/shop/state.json").write_text(json.dumps({"bookmarks": bookmarks}))
        arguments += ("--state-dir", folder / "home")
    return ImportedTap.by("pipelinewise", folder / "project", "--force", *arguments, code=code)
