"""Hands Secret values to a child process as files that only this user can read.

They stay out of the state folder, in memory where the system allows it. Whichever of parent and
child lives longer removes them, and the next `up` does if both were killed at once.
"""

import os
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path

# For each namespace and Secret name, the keys and their values.
Secrets = Mapping[tuple[str, str], Mapping[str, bytes]]


def new_private_path() -> Path:
    shared_memory = Path("/dev/shm")
    root = shared_memory if os.access(shared_memory, os.W_OK) else Path(tempfile.gettempdir())
    return root / f"headrace-secrets-{uuid.uuid4().hex}"


def write_secrets(folder: Path, namespace: str, needed: Mapping[str, list[str]], secrets: Secrets) -> None:
    """Brings the folder up to date. A reader sees a value's old text or its new one, never a part."""
    for name, keys in needed.items():
        folder.mkdir(mode=0o700, exist_ok=True)
        (folder / name).mkdir(mode=0o700, exist_ok=True)
        for key in keys:
            value = secrets.get((namespace, name), {}).get(key)
            if value is None:
                (folder / name / key).unlink(missing_ok=True)
                continue
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as staged:
                staged.write(value)
            Path(staged.name).replace(folder / name / key)


def remove_secrets(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
