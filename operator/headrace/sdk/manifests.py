"""Resources to and from manifests. What is built goes through the same checks as a file does."""

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import TypeVar

import yaml
from pydantic.alias_generators import to_camel

from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import Manifests, is_manifest_path, load_manifests, load_sources
from headrace.api.model import Json
from headrace.api.resource import API_VERSION, Resource
from headrace.api.revision import Revision
from headrace.operations.export import portable
from headrace.operations.yaml_text import as_yaml
from headrace.sdk.errors import SdkError

R = TypeVar("R", bound=Resource)


def as_fields(keywords: Mapping[str, Json]) -> dict[str, Json]:
    """Python's keywords as a manifest's fields. `for_` is `for`."""
    return {to_camel(key.rstrip("_")) if "_" in key else key: by_name(each) for key, each in keywords.items()}


def by_name(value: Json) -> Json:
    """A copy in which each resource has given way to its name, and each path to its text."""
    if isinstance(value, list | tuple):
        return [by_name(each) for each in value]
    if isinstance(value, dict):
        return {key: by_name(each) for key, each in value.items()}
    return value.name if isinstance(value, Resource) else str(value) if isinstance(value, PurePath) else value


def built(kind: type[R], metadata: Mapping[str, Json], spec: Mapping[str, Json]) -> R:
    subject = f"the {kind.__name__} '{metadata['name']}'"
    manifest = {
        "apiVersion": API_VERSION,
        "kind": kind.__name__,
        "metadata": dict(metadata),
        "spec": dict(spec),
    }
    try:
        manifests = load_sources([("built.yaml", as_yaml([manifest]).encode())])
    except yaml.representer.RepresenterError as error:
        raise SdkError(f"{subject} holds a {type(error.args[1]).__name__}, which a manifest cannot") from None
    if errors := [each for each in check_manifests(manifests, "partial") if each.severity == "Error"]:
        raise SdkError("\n  ".join([f"{subject} is not valid:", *(each.message for each in errors)]))
    return manifests.of_kind(kind)[0]


def manifest_of(resource: Resource) -> dict[str, Json]:
    """What its author stated, without a namespace, a status or anything that a cluster adds."""
    body = resource.model_dump(mode="json", exclude_unset=True) | {"kind": resource.kind}
    manifest = portable(body)
    if isinstance(resource, Revision):
        # The operator finds a Revision by its labels.
        manifest["metadata"]["labels"] = resource.metadata.labels
    return manifest


def to_yaml(*resources: Resource) -> str:
    return as_yaml(map(manifest_of, resources))


def write_manifests(path: str | Path, *resources: Resource) -> list[Path]:
    """Into one file, if the path ends in .yaml or .yml, and otherwise into that folder as KIND-NAME.yaml."""
    path = Path(path)
    files = (
        {path: resources}
        if path.suffix in (".yaml", ".yml")
        else {path / f"{each.kind.lower()}-{each.name}.yaml": (each,) for each in resources}
    )
    for file, content in files.items():
        # `headrace up` may be following the folder, and must not see half a file.
        hidden = file.with_name(f".{file.name}.part")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            hidden.write_text(to_yaml(*content), encoding="utf-8")
            hidden.replace(file)
        except OSError as error:
            raise SdkError(f"cannot write {file}: {error.strerror}") from None
    return list(files)


def read_manifests(path: str | Path) -> list[Resource]:
    """From a file, a folder or a .zip, with Revisions first. Secrets and other kinds are left out."""
    path = Path(path)
    manifests: Manifests = (
        load_sources(_archived(path)) if path.suffix.lower() == ".zip" else load_manifests([path])
    )
    if errors := [each for each in check_manifests(manifests, "partial") if each.severity == "Error"]:
        raise SdkError("\n".join(map(str, errors)))
    if not manifests.resources:
        raise SdkError(f"{path} holds no Headrace resource")
    return [*manifests.revisions, *manifests.resources]


def _archived(path: Path) -> Iterable[tuple[str, bytes]]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [
                (f"{path}/{name}", archive.read(name))
                for name in archive.namelist()
                if is_manifest_path(name)
            ]
    except (OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise SdkError(f"cannot read {path}: {error}") from None
