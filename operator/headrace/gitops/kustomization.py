"""Reads a kustomization that only lists resources.

One that changes them is refused: to apply its base without its patches would be to misread it.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import yaml

from headrace.analysis.manifests import Manifest, Manifests, Problem

NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_HARMLESS = {"apiVersion", "kind", "metadata", "namespace", "resources", "bases"}
LOCAL_ANNOTATION = "config.kubernetes.io/local-config"
_WORD_FOR_A_BOOLEAN = re.compile(r"YAML reads (\w+) as (true|false)\b")
_WAY_OUT = "commit the output of `kustomize build`, or let Flux or Argo CD apply this folder"


class KustomizationError(Exception):
    """It cannot be followed without kustomize."""


class Listing(NamedTuple):
    # Relative to its folder.
    resources: list[str]
    namespace: str | None


def read_listing(content: bytes) -> Listing:
    try:
        body, node = yaml.safe_load(content), yaml.compose(content, yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise KustomizationError("this is not valid YAML") from None
    if node is None or not body or not isinstance(body, dict):
        raise KustomizationError("this kustomization is empty, or is not a mapping")
    if len(node.value) > len(body):
        raise KustomizationError("a field is given twice")
    if others := sorted(str(name) for name, value in body.items() if name not in _HARMLESS and value):
        raise KustomizationError(f"'{others[0]}' needs kustomize, which Headrace does not run: {_WAY_OUT}")
    if body.get("kind", "Kustomization") != "Kustomization":
        raise KustomizationError(f"its kind is not Kustomization: {_WAY_OUT}")
    if body.get("resources") is None and body.get("bases") is None:
        raise KustomizationError("it has no resources; to list none, write `resources: []`")
    lists = [body.get(name) or [] for name in ("resources", "bases")]
    if not all(isinstance(each, list) and all(isinstance(path, str) for path in each) for each in lists):
        raise KustomizationError("resources must be a list of paths")
    return Listing([*lists[0], *lists[1]], body.get("namespace") or None)


def lacks_objects(content: bytes) -> bool:
    """Whether a listed file holds something else, which kustomize refuses and a loader would skip."""
    text = content.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")
    lines = (line.strip() for line in text.splitlines())
    return b"kind" not in text and any(line and not line.startswith((b"#", b"---")) for line in lines)


def as_built(manifests: Manifests, listed: Collection[str]) -> Manifests:
    """Corrects what was loaded from the listed files, where kustomize reads them otherwise."""
    kept = [each for each in manifests.entries if not (each.place.file in listed and _is_local(each))]
    return replace(
        manifests,
        entries=kept,
        skipped=manifests.skipped + len(manifests.entries) - len(kept),
        problems=[_sharpened(each) if each.file in listed else each for each in manifests.problems],
    )


def _is_local(entry: Manifest) -> bool:
    annotations = entry.resource.metadata.annotations if entry.resource else {}
    return annotations.get(LOCAL_ANNOTATION, "false") != "false"


def _sharpened(problem: Problem) -> Problem:
    if problem.code != "AmbiguousValue" or not (found := _WORD_FOR_A_BOOLEAN.match(problem.message)):
        return problem
    word, value = found.groups()
    message = f"kustomize reads {word} as text, and kubectl as {value}: write {value}, or put it in quotes"
    return replace(problem, code="InvalidYaml", severity="Error", message=message)
