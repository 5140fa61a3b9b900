"""The parts of dbt's manifest.json that an import looks at. All others are passed over unread."""

import re
from collections.abc import Iterable

from pydantic import BaseModel, Field, ValidationError

from headrace.api.model import Json
from headrace.importers.draft import SourceError

# From dbt 1.3 on. dbt Core has written 12 since 1.8.
_VERSIONS = range(7, 13)
_SCHEMA = re.compile(r"/dbt/([a-z-]+)/v([0-9]{1,4})\.json$")
# What `dbt build` runs as a query.
_QUERIES = ("model", "snapshot", "test", "operation", "function")


class Dependencies(BaseModel):
    nodes: list[str] = []
    macros: list[str] = []


class Macro(BaseModel):
    macro_sql: str = Field(default="", repr=False)
    depends_on: Dependencies = Dependencies()


class Node(BaseModel):
    """A source, a model, a seed, a snapshot or a test."""

    name: str = Field(min_length=1)
    resource_type: str
    database: str | None = None
    schema_name: str | None = Field(default=None, alias="schema")
    identifier: str | None = None
    alias: str | None = None
    relation_name: str | None = None
    version: str | int | float | None = None
    language: str = "sql"
    raw_code: str = Field(default="", repr=False)
    compiled_code: str | None = Field(default=None, repr=False)
    columns: dict[str, Json] = Field(default={}, repr=False)
    config: dict[str, Json] = Field(default={}, repr=False)
    depends_on: Dependencies = Dependencies()
    loaded_at_field: str | None = Field(default=None, repr=False)
    loaded_at_query: str | None = Field(default=None, repr=False)
    freshness: dict[str, Json] | None = Field(default=None, repr=False)

    @property
    def title(self) -> str:
        return self.name if self.version is None else f"{self.name}.v{self.version}"

    @property
    def is_query(self) -> bool:
        return self.resource_type in _QUERIES

    @property
    def materialized(self) -> str:
        return str(self.config.get("materialized"))

    @property
    def is_stored(self) -> bool:
        return self.resource_type in ("model", "snapshot", "seed") and self.materialized != "ephemeral"


class Metadata(BaseModel):
    adapter_type: str | None = None
    project_name: str | None = None


class Manifest(BaseModel):
    metadata: Metadata
    nodes: dict[str, Node]
    sources: dict[str, Node]
    macros: dict[str, Macro] = {}

    def macros_behind(self, names: Iterable[str]) -> set[str]:
        """These, and all that they call."""
        found, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.macros[name].depends_on.macros if name in self.macros else []
        return found


def read_manifest(document: Json) -> Manifest:
    """Without what is disabled. Raises SourceError."""
    metadata = document.get("metadata") if isinstance(document, dict) else None
    found = _SCHEMA.search(str(metadata.get("dbt_schema_version"))) if isinstance(metadata, dict) else None
    if not found or found[1] != "manifest":
        raise SourceError("it is no manifest of dbt; run `dbt compile`, and give target/manifest.json")
    if int(found[2]) not in _VERSIONS:
        raise SourceError(
            f"it is a manifest of version v{found[2]}, not one of v{_VERSIONS[0]} to v{_VERSIONS[-1]}; "
            "run `dbt compile` with dbt Core 1.3 or a later 1.x"
        )
    try:
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise SourceError(f"{'/'.join(map(str, first['loc']))}: {first['msg'].lower()}") from None
    manifest.nodes = {key: x for key, x in manifest.nodes.items() if x.config.get("enabled") is not False}
    queries = [each for each in manifest.nodes.values() if each.is_query]
    if not queries:
        raise SourceError("it has no model, snapshot or test that is enabled")
    if not any(each.compiled_code for each in queries):
        raise SourceError("it has no compiled SQL, as after `dbt parse`; run `dbt compile`, and import again")
    return manifest
