"""`headrace init`: a folder of manifests that runs as it is."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.command import Answer, CommandError, answer_with
from headrace.cli.options import OutputOption

_STARTER = Path(__file__).with_name("starter")
_SCHEMAS = ".schemas"
_IGNORED = "# What runs write, and local credentials.\n/volumes/lake/\n.headrace/\nsecrets.yaml\n"
_SECRETS = "secrets.yaml"
_MASKING_SECRET = """\
# Never commit this file. Keep a copy somewhere safe, since another key gives other hashes.
apiVersion: v1
kind: Secret
metadata: {{name: masking}}
stringData:
  key: k{key}
"""


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where. It is made if need be.")] = Path(),
    schemas: Annotated[
        bool, typer.Option("--schemas", help="Only write or renew the editor schemas.")
    ] = False,
    output: OutputOption = "text",
) -> None:
    """Start a config repository, with samples that run and schemas for your editor."""
    answer_with(lambda: _init(folder, only_schemas=schemas), output)


def _init(folder: Path, *, only_schemas: bool) -> Answer:
    import shlex

    from headrace.analysis.editor import editor_schemas

    try:
        files = {} if only_schemas else _samples(folder)
        files |= {f"{_SCHEMAS}/{name}": text for name, text in editor_schemas(with_plugins=True).items()}
        _write(folder, files)
    except OSError as error:
        raise CommandError(f"cannot write {error.filename}: {error.strerror}") from None
    lines = [f"Wrote {folder / name}" for name in files if not name.startswith(_SCHEMAS)]
    lines.append(f"Wrote {folder / _SCHEMAS}, for editors")
    lines += [] if only_schemas else ["", f"Run it: headrace up {shlex.quote(str(folder))}"]
    return Answer({"folder": str(folder), "files": list(files)}, "\n".join(lines))


def _samples(folder: Path) -> dict[str, str]:
    paths = sorted(path for path in _STARTER.rglob("*") if path.is_file())
    files = {path.relative_to(_STARTER).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    # The key comes after what keeps it out of git. Its first letter makes it text to YAML.
    files |= {".gitignore": _IGNORED, _SECRETS: _MASKING_SECRET.format(key=secrets.token_hex(32))}
    taken = [name for name in files if (folder / name).exists() or (folder / name).is_symlink()]
    # A new repository often comes with these two.
    if clashes := [name for name in taken if name not in ("README.md", ".gitignore")]:
        raise CommandError(f"nothing was written, since {folder} already has {', '.join(clashes)}")
    if ".gitignore" in taken:
        with (folder / ".gitignore").open("a", encoding="utf-8") as file:
            file.write(f"\n{_IGNORED}")
        typer.echo(f"note: added {_SECRETS} and what runs write to your .gitignore", err=True)
    return {name: text for name, text in files.items() if name not in taken}


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(0o600 if name == _SECRETS else 0o666)
        (folder / name).write_text(text, encoding="utf-8")
