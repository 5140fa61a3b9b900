"""Writes an import into one flat folder. File names are made of resource names, so none leads out of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from headrace.analysis.issues import listed
from headrace.importers.checking import Outcome
from headrace.importers.draft import Connection
from headrace.importers.manifests import secret_manifest
from headrace.operations.yaml_text import as_yaml

SECRETS_FILE = "secrets.yaml"
_IGNORE_FILE = ".gitignore"


class OutputError(Exception):
    pass


def connections_of(outcomes: Sequence[Outcome]) -> list[Connection]:
    return list({each.name: each for outcome in outcomes for each in outcome.connections}.values())


def write(outcomes: Sequence[Outcome], folder: Path, *, with_secrets: bool, force: bool) -> list[str]:
    """The names of the files. Unless forced, nothing is written if one is there with other content."""
    files = {name: text for outcome in outcomes for name, text in outcome.files.items()}
    secrets = list(filter(None, map(secret_manifest, connections_of(outcomes))))
    if with_secrets and secrets:
        if not os.path.lexists(folder / _IGNORE_FILE):
            files[_IGNORE_FILE] = f"/{SECRETS_FILE}\n"
        files[SECRETS_FILE] = as_yaml(secrets)
    try:
        in_the_way = [name for name, text in files.items() if _differs(folder / name, text)]
        if in_the_way and not force:
            raise OutputError(
                f"{folder} has {listed(in_the_way)} with other content, so nothing was written; "
                "choose another --out, or overwrite with --force"
            )
        for name, text in files.items():
            _put(folder / name, text, 0o600 if name == SECRETS_FILE else 0o666)
    except OSError as error:
        raise OutputError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    return list(files)


def _differs(path: Path, text: str) -> bool:
    return path.is_symlink() or (path.exists() and path.read_bytes() != text.encode())


def _put(path: Path, text: str, mode: int) -> None:
    """By renaming: it follows no link, keeps no older mode, and `up` never sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with os.fdopen(os.open(hidden, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(text.encode())
        hidden.replace(path)
    finally:
        hidden.unlink(missing_ok=True)
