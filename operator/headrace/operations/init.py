"""Starts a config repository: the samples of `starter/`, a masking key, and schemas for editors."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from headrace.analysis.editor import editor_schemas
from headrace.operations.answer import CommandError

_STARTER = Path(__file__).with_name("starter")
SCHEMAS = ".schemas"
_IGNORED = "# What runs write, and local credentials.\n/volumes/lake/\n.headrace/\nsecrets.yaml\n"
SECRETS = "secrets.yaml"
_MASKING_SECRET = """\
# Never commit this file. Keep a copy somewhere safe, since another key gives other hashes.
apiVersion: v1
kind: Secret
metadata: {{name: masking}}
stringData:
  key: k{key}
"""


@dataclass(frozen=True)
class Written:
    samples: list[str]
    schemas: list[str]
    # Whether a .gitignore was there already, and got more lines.
    extended_gitignore: bool


def init_folder(folder: Path, *, only_schemas: bool) -> Written:
    """It overwrites nothing but the schemas."""
    schemas = {f"{SCHEMAS}/{name}": text for name, text in editor_schemas(with_plugins=True).items()}
    try:
        samples = {} if only_schemas else _samples()
        taken = _taken(folder, samples)
        if ".gitignore" in taken:
            with (folder / ".gitignore").open("a", encoding="utf-8") as file:
                file.write(f"\n{_IGNORED}")
        samples = {name: text for name, text in samples.items() if name not in taken}
        _write(folder, samples | schemas)
    except OSError as error:
        raise CommandError(f"cannot write {error.filename}: {error.strerror}") from None
    return Written(list(samples), list(schemas), ".gitignore" in taken)


def _samples() -> dict[str, str]:
    paths = sorted(path for path in _STARTER.rglob("*") if path.is_file())
    files = {path.relative_to(_STARTER).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    # The key comes after what keeps it out of git. Its first letter makes it text to YAML.
    return files | {".gitignore": _IGNORED, SECRETS: _MASKING_SECRET.format(key=secrets.token_hex(32))}


def _taken(folder: Path, samples: Mapping[str, str]) -> list[str]:
    taken = [name for name in samples if (folder / name).exists() or (folder / name).is_symlink()]
    # A new repository often comes with these two.
    if clashes := [name for name in taken if name not in ("README.md", ".gitignore")]:
        raise CommandError(f"nothing was written, since {folder} already has {', '.join(clashes)}")
    return taken


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(0o600 if name == SECRETS else 0o666)
        (folder / name).write_text(text, encoding="utf-8")
