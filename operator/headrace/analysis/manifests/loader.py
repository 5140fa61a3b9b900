"""Collects the resources and Secrets of a set of files, with what the API server would refuse in them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path
from typing import TypeVar

from headrace.analysis.issues import Steps, errors_in, issue, listed, path_text
from headrace.analysis.manifests.documents import Document, DocumentBuilder
from headrace.analysis.manifests.files import MAX_FILE_BYTES, Source, read_paths
from headrace.analysis.manifests.problems import Problem, UnreadableError
from headrace.analysis.manifests.secrets import SecretValues, read_secret
from headrace.analysis.manifests.syntax import decode, event_streams
from headrace.analysis.shape import Mismatch, Schema, build, child_schema, schema_mismatches
from headrace.api.kinds import KINDS, USER_KINDS
from headrace.api.model import Json
from headrace.api.pipeline import Issue
from headrace.api.resource import API_VERSION, GROUP, Key, Resource
from headrace.api.revision import Revision
from headrace.api.schema import resource_schema
from headrace.api.wording import did_you_mean

# What etcd stores by default.
_MAX_RESOURCE_BYTES = 3 * 2**19
_USERS_METADATA = ("name", "namespace", "labels", "annotations")
_schema = cache(resource_schema)
R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class Place:
    """Where one object stands: a whole document, or an item of a List."""

    file: str
    document: Document
    steps: Steps = ()
    subject: str = ""

    def line_of(self, path: str = "") -> int:
        return self.document.line_of(".".join(filter(None, [path_text(self.steps), path])))

    def problem(self, found: Issue, line: int | None = None) -> Problem:
        line = line or self.line_of(found.path)
        return Problem(self.file, line, found.message, found.code, found.severity, self.subject, found.path)

    def remarks(self) -> list[tuple[int, Issue]]:
        own = f"{path_text(self.steps)}." if self.steps else ""
        return [(line, each) for line, each in self.document.remarks if f"{each.path}.".startswith(own)]


@dataclass(frozen=True)
class Manifest:
    key: Key
    place: Place
    # As written, less what the API server drops. It has no defaults, so it suits server-side apply.
    body: dict[str, Json] = field(repr=False)
    # If fields were refused: what is left without them, or None if that is too little.
    resource: Resource | None = field(repr=False)
    refused: tuple[Steps, ...]
    # Whether it was read without an error.
    sound: bool


@dataclass
class Manifests:
    """`problems` has what stops a resource from being stored. `check_manifests` finds the rest."""

    entries: list[Manifest] = field(default_factory=list)
    # The pinned pipeline versions that an export brings along.
    revisions: list[Revision] = field(default_factory=list)
    # By namespace and name.
    secrets: dict[tuple[str, str], SecretValues] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # Documents that are not for Headrace.
    skipped: int = 0

    @property
    def resources(self) -> list[Resource]:
        """Those that the API server would take."""
        return [each.resource for each in self.entries if each.resource and each.sound]

    @property
    def errors(self) -> list[Problem]:
        return [each for each in self.problems if each.severity == "Error"]

    def of_kind(self, kind: type[R]) -> list[R]:
        return [each for each in self.resources if isinstance(each, kind)]

    def problem(self, resource: Resource, found: Issue) -> Problem:
        """An issue of one of the resources, at its file and line."""
        return next(each for each in self.entries if each.key == resource.key).place.problem(found)


@dataclass
class _Loader:
    namespace: str
    found: Manifests = field(default_factory=Manifests)
    _first_places: dict[Key, str] = field(default_factory=dict)

    def read(self, source: Source) -> None:
        try:
            for document in self._documents(source):
                self._take(document.value, Place(source.name, document))
        except UnreadableError as error:
            self.found.problems.append(Problem(source.name, error.line, str(error)))

    def _documents(self, source: Source) -> Iterator[Document]:
        if isinstance(source.content, OSError):
            raise UnreadableError(1, f"cannot be read: {source.content.strerror}")
        is_json = source.name.lower().endswith(".json")
        if is_json and not source.named and _is_data(source.content):
            self.found.skipped += 1
            return
        if len(source.content) > MAX_FILE_BYTES:
            raise UnreadableError(1, f"the file is larger than {MAX_FILE_BYTES >> 20} MiB; split it")
        builder = DocumentBuilder()
        for events in event_streams(decode(source.content), is_json=is_json):
            try:
                yield from builder.documents(events)
            except UnreadableError as error:
                if builder.exhausted:
                    raise
                self.found.problems.append(Problem(source.name, error.line, str(error)))

    def _take(self, body: Json, place: Place) -> None:
        if isinstance(body, list) and any(isinstance(each, dict) and _is_meant_for_us(each) for each in body):
            message = (
                "a plain list is no manifest; part the resources with ---, or make them the items of a List"
            )
            self.found.problems.append(place.problem(issue("NotAManifest", (), message)))
        elif not isinstance(body, dict):
            self.found.skipped += body is not None
        elif str(body.get("kind")).endswith("List") and isinstance(body.get("items"), list):
            for index, item in enumerate(body["items"]):
                self._take(item, replace(place, steps=(*place.steps, "items", index)))
        # A Secret that SOPS has encrypted is for another tool to open.
        elif (body.get("apiVersion"), body.get("kind")) == ("v1", "Secret") and "sops" not in body:
            self._take_secret(body, place)
        elif _is_meant_for_us(body):
            self._take_resource(body, place)
        else:
            self._skip(place)

    def _skip(self, place: Place) -> None:
        # With a --- missing, one of ours may lie hidden under the keys of the next document.
        if any(found.path == path_text((*place.steps, "kind")) for _, found in place.remarks()):
            self._report(place, [])
        else:
            self.found.skipped += 1

    def _take_secret(self, body: dict[str, Json], place: Place) -> None:
        key = self._key(body)
        values, issues = read_secret(body)
        if not key.name:
            issues.append(issue("Required", ("metadata",), "a Secret needs metadata.name"))
        issues += self._check_unique(key, place)
        found = [place.problem(each) for each in issues]
        found += [place.problem(each, line) for line, each in place.remarks() if each.severity == "Error"]
        self.found.problems += [replace(each, resource=f"Secret/{key.name}", path="") for each in found]
        self.found.secrets.setdefault((key.namespace, key.name), values)

    def _take_resource(self, body: dict[str, Json], place: Place) -> None:
        key = self._key(body)
        place = replace(place, subject=f"{key.kind}/{key.name}")
        issues = _check_identity(body)
        if key.kind in USER_KINDS:
            applied = _as_applied(body, self.namespace)
            resource, mismatches = _parse_resource(applied)
            twice = self._check_unique(key, place)
            issues += [*twice, *(issue(each.code, each.steps, each.message) for each in mismatches)]
            refused = tuple(each.steps for each in mismatches)
            sound = not errors_in([*issues, *(found for _, found in place.remarks())])
            if not twice:
                self.found.entries.append(Manifest(key, place, applied, resource, refused, sound))
        elif not issues and (revision := self._pipeline_version(key, body)):
            self.found.revisions.append(revision)
        elif key.kind in KINDS:
            message = f"only the operator writes a {key.kind}, so this one is left out"
            issues.append(issue("OperatorsKind", ("kind",), message, "Warning"))
        self._report(place, issues)

    def _pipeline_version(self, key: Key, body: dict[str, Json]) -> Revision | None:
        if key.kind != "Revision":
            return None
        found, mismatches = _parse_resource(_as_applied(body, self.namespace))
        return found if isinstance(found, Revision) and found.spec.pipeline and not mismatches else None

    def _report(self, place: Place, issues: list[Issue]) -> None:
        self.found.problems += [place.problem(each) for each in issues]
        self.found.problems += [place.problem(each, line) for line, each in place.remarks()]

    def _key(self, body: dict[str, Json]) -> Key:
        metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
        kind, name, namespace = (
            each if isinstance(each, str) else ""
            for each in (body.get("kind"), metadata.get("name"), metadata.get("namespace"))
        )
        return Key(kind, namespace or self.namespace, name)

    def _check_unique(self, key: Key, place: Place) -> list[Issue]:
        if key.name and key in self._first_places:
            message = f"the {key.kind} '{key.name}' is already defined at {self._first_places[key]}"
            return [issue("DuplicateResource", ("metadata", "name"), message)]
        self._first_places[key] = f"{place.file}:{place.line_of('metadata.name')}"
        return []


def load_manifests(paths: Iterable[str | Path], namespace: str = "default") -> Manifests:
    """Files, folders, and `-` for standard input. Resources that name no namespace get this one."""
    return _load(read_paths(paths), namespace)


def load_sources(sources: Iterable[tuple[str, bytes]], namespace: str = "default") -> Manifests:
    """The same from the names and contents of files. `is_manifest_path` says which of a folder's to give."""
    return _load((Source(name, content) for name, content in sources), namespace)


def _load(sources: Iterable[Source], namespace: str) -> Manifests:
    loader = _Loader(namespace)
    for source in sources:
        loader.read(source)
    return loader.found


def _is_data(content: bytes) -> bool:
    """JSON beside manifests is often a pipeline's input, which may be huge or malformed on purpose."""
    # Without its zero bytes, UTF-16 can be searched like UTF-8.
    text = content.replace(b"\0", b"")
    return bool(text.strip()) and not any(word in text for word in (b"apiVersion", b"headrace.dev"))


def _is_meant_for_us(body: dict[str, Json]) -> bool:
    """True also when apiVersion or kind is wrong, since to skip such a document would hide the mistake."""
    version, kind = body.get("apiVersion"), body.get("kind")
    if not isinstance(version, str):
        return (isinstance(kind, str) and kind in KINDS) or (
            kind is None and {"metadata", "spec"} <= body.keys()
        )
    if "/" not in version and isinstance(kind, str) and kind in KINDS:
        return True
    group = version.partition("/")[0].lower()[:253]
    return group.partition(".")[0] == "headrace" or SequenceMatcher(None, group, GROUP).ratio() > 0.8


def _check_identity(body: dict[str, Json]) -> list[Issue]:
    issues = []
    if body.get("apiVersion") != API_VERSION:
        issues.append(issue("UnknownApiVersion", ("apiVersion",), f"apiVersion must be {API_VERSION}"))
    kind = body.get("kind")
    if not isinstance(kind, str):
        issues.append(issue("UnknownKind", ("kind",), f"kind must be {listed(USER_KINDS, 'or')}"))
    elif kind not in KINDS:
        hint = did_you_mean(kind, USER_KINDS) or f"; the kinds are {listed(USER_KINDS)}"
        issues.append(issue("UnknownKind", ("kind",), f"unknown kind '{kind}'{hint}"))
    return issues


def _as_applied(body: dict[str, Json], namespace: str) -> dict[str, Json]:
    """What remains once the API server has dropped the status, its own metadata, and null fields."""
    schema = _schema(KINDS[body["kind"]])
    applied: dict[str, Json] = _without_nulls(body, schema) | {"apiVersion": API_VERSION}
    applied.pop("status", None)
    if isinstance(metadata := applied.get("metadata"), dict):
        servers = schema["properties"]["metadata"]["properties"].keys() - _USERS_METADATA
        applied["metadata"] = {key: value for key, value in metadata.items() if key not in servers}
        if metadata.get("namespace", "") == "":
            applied["metadata"]["namespace"] = namespace
    return applied


def _parse_resource(body: dict[str, Json]) -> tuple[Resource | None, list[Mismatch]]:
    """With mismatches, the resource is what is left without those fields: enough to look for more."""
    kind = KINDS[body["kind"]]
    if len(json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()) > _MAX_RESOURCE_BYTES:
        message = f"it is larger than the {_MAX_RESOURCE_BYTES / 2**20} MiB that Kubernetes stores"
        return None, [Mismatch("TooLarge", (), message)]
    mismatches = schema_mismatches(body, _schema(kind), "field")
    refused = {each.steps for each in mismatches if each.code != "Required"} - {("metadata", "name")}
    resource, objections = build(kind, _without(body, refused, ()))
    return resource, mismatches or objections


def _without_nulls(value: Json, schema: Schema) -> Json:
    if isinstance(value, list):
        return [_without_nulls(item, child_schema(schema, 0)) for item in value]
    if not isinstance(value, dict):
        return value
    declared = schema.get("properties", {})
    return {
        key: _without_nulls(item, child_schema(schema, key))
        for key, item in value.items()
        if item is not None or not (key in declared or child_schema(schema, key))
    }


def _without(value: Json, refused: set[Steps], steps: Steps) -> Json:
    if refused and isinstance(value, dict):
        return {
            key: _without(item, refused, (*steps, key))
            for key, item in value.items()
            if (*steps, key) not in refused
        }
    if refused and isinstance(value, list):
        return [_without(item, refused, (*steps, index)) for index, item in enumerate(value)]
    return value
