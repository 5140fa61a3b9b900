"""Makes the GitSource that `headrace up URL` follows."""

from dataclasses import dataclass
from pathlib import Path

import typer
from pydantic import ValidationError

from headrace.api.gitsource import GitRef, GitSource, transport_of
from headrace.backends.embedded.repository import SOURCE_NAME


@dataclass(frozen=True)
class GitOptions:
    ref: str | None
    paths: list[str]
    interval: str
    namespace: str
    annotations: list[str]


def source_for(place: str, options: GitOptions) -> GitSource | None:
    """None if the place is a folder."""
    if Path(place).is_dir():
        if options.ref or options.paths or options.annotations:
            raise typer.BadParameter("--ref, --path and --annotate need a git URL, such as file:///srv/repo")
        return None
    if place.startswith("/") or transport_of(place) is None:
        # A mistyped URL may hold a token.
        shown = "it" if "@" in place else f"'{place}'"
        raise typer.BadParameter(f"{shown} is neither a folder nor a git URL", param_hint="DIR|URL")
    ref = dict([_pair(options.ref, "--ref")] if options.ref else [])
    if not ref.keys() <= GitRef.model_fields.keys():
        raise typer.BadParameter("give branch=NAME, tag=NAME or commit=HASH", param_hint="--ref")
    annotations = dict(_pair(each, "--annotate") for each in options.annotations)
    metadata = {"name": SOURCE_NAME, "namespace": options.namespace, "annotations": annotations}
    spec = {"url": place, "ref": ref, "paths": options.paths or ["."], "interval": options.interval}
    try:
        return GitSource.model_validate({"metadata": metadata, "spec": spec})
    except ValidationError as error:
        field = error.errors()[0]["loc"][1:2]
        if field == ("ref",) and "commit" in ref:
            raise typer.BadParameter("give all 40 or 64 digits of the commit", param_hint="--ref") from None
        why = f"--{field[0]} is not valid" if field else "the URL must hold no credentials: git has its own"
        raise typer.BadParameter(why) from None


def _pair(text: str, option: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        form = "branch=NAME, tag=NAME or commit=HASH" if option == "--ref" else "KEY=VALUE"
        raise typer.BadParameter(f"give {form}", param_hint=option)
    return name, value
