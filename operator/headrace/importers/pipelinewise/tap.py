"""A tap's file as tables, and what the translators of one tap share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from headrace.api.model import Json
from headrace.importers.draft import Migration, Pipeline, Source, Stage, unsupported
from headrace.importers.names import escaped_throughout
from headrace.importers.pipelinewise.options import Options
from headrace.translate import GapError

DATABASES = {"tap-postgres": "postgres", "tap-mysql": "mysql", "tap-snowflake": "snowflake"}
_METHODS = {"FULL_TABLE": "FullTable", "INCREMENTAL": "Incremental", "LOG_BASED": "LogBased"}
_DEFAULT_METHODS = {
    **dict.fromkeys(("tap-postgres", "tap-mysql", "tap-oracle", "tap-mongodb"), "LOG_BASED"),
    "tap-snowflake": "INCREMENTAL",
}
# Their streams are named by the table alone, so a target finds no schema in the name.
_WITHOUT_SCHEMAS = re.compile(
    "tap-(adwords|github|google-analytics|jira|kafka|mixpanel|s3-csv|salesforce|shopify|slack|twilio"
    "|zendesk|zuora)"
)


@dataclass
class Table:
    options: Options
    source_schema: str
    name: str
    # None: the tap has its own.
    method: str | None
    replication_key: str | None
    target_schema: str
    grants: list[str]
    # The id of its Singer stream, which bookmarks go by.
    stream: str
    # What its records have in `_hr_table`, if anything.
    label: str | None


@dataclass
class Feed:
    """One origin: the lane that has its records, and their tables."""

    lane: str
    tables: list[Table]
    # For records of no table.
    keys: list[str] = field(default_factory=list)


@dataclass
class Tap:
    migration: Migration
    source: Source
    pipeline: Pipeline
    id: str
    type: str
    options: Options
    connection: Options
    # Its state.json. None unless that is carried over.
    state: dict[str, Json] | None

    @property
    def has_schemas(self) -> bool:
        return not _WITHOUT_SCHEMAS.fullmatch(self.type)

    def bookmark(self, stream: str) -> dict[str, Json]:
        found = (self.state or {}).get("bookmarks", {}).get(stream)
        return found if isinstance(found, dict) else {}

    def add(self, title: str, type_: str, inputs: list[str], config: dict[str, Json]) -> str:
        stage = Stage(self.pipeline.stage_name(title), type_, inputs, escaped_throughout(config))
        self.pipeline.stages.append(stage)
        return stage.name

    def gap(self, title: str, reason: str, original: Json, *inputs: str) -> str:
        self.pipeline.stages.append(unsupported(self.pipeline.stage_name(title), reason, original, inputs))
        return self.pipeline.stages[-1].name

    def note(self, message: str) -> None:
        self.source.note(self.pipeline.name, message)

    def tuning(self, options: Options, keys: str) -> None:
        if found := options.take(*keys.split()):
            self.note(f"left out, since the records do not depend on it: {', '.join(found)}")

    def refuse_unread(self, options: Options, holder: str) -> None:
        for key, value in options.unread().items():
            options.take(key)
            self.gap(key, f"the option {key} of {holder} is not translated", {key: value})

    def tables(self) -> Iterator[Table]:
        default_schema = self.options.optional("default_target_schema")
        default_grants = self._default_grants(self.options)
        for schema in self.options.sections("schemas"):
            name, target = schema.text("source_schema"), schema.text("target_schema")
            if not self.has_schemas and default_schema not in (None, target):
                self.note(
                    f"the tables go to {default_schema} and not to {target}, as they did in PipelineWise"
                )
                target = default_schema or target
            grants = schema.texts("target_schema_select_permissions") + self._default_grants(schema)
            if default_grants and self.has_schemas:
                self.note("the default select permissions are left out: each schema's own took their place")
            grants = grants or ([] if self.has_schemas else default_grants)
            yield from (self._table(each, name, target, grants) for each in schema.sections("tables"))
            self.refuse_unread(schema, f"the schema {name}")

    def _default_grants(self, options: Options) -> list[str]:
        if misspelt := options.texts("default_target_schema_select_permission"):
            self.note("default_target_schema_select_permission counts, though PipelineWise wants a final s")
        return options.texts("default_target_schema_select_permissions") or misspelt

    def _table(self, options: Options, schema: str, target: str, grants: list[str]) -> Table:
        name, key = options.text("table_name"), options.optional("replication_key")
        word = options.optional("replication_method") or _DEFAULT_METHODS.get(self.type)
        if word and word not in _METHODS:
            raise GapError(f"the replication_method of {name} is none of {', '.join(_METHODS)}")
        if word == "INCREMENTAL" and self.type == "tap-mongodb":
            raise GapError(f"{name} is INCREMENTAL, which tap-mongodb refuses")
        if word == "INCREMENTAL" and not key and self.type in (*DATABASES, "tap-oracle"):
            raise GapError(f"{name} is INCREMENTAL, and has no replication_key")
        key = key if word in (None, "INCREMENTAL") else None
        method, stream = word and _METHODS[word], self._id(schema, name)
        return Table(options, schema, name, method, key, target, grants, stream, self._label(schema, name))

    def _label(self, schema: str, name: str) -> str | None:
        if self.type in DATABASES:
            return f"{schema}.{name}".upper() if self.type == "tap-snowflake" else f"{schema}.{name}"
        return None if self.type in ("tap-kafka", "tap-s3-csv") else self._id(schema, name)

    def _id(self, schema: str, name: str) -> str:
        # A name that is withheld is reported with the Connection.
        database = self.connection.values.get("dbname")
        ids = {"tap-snowflake": f"{database}-{schema}-{name}", "tap-mongodb": f"{database}-{name}"}
        return ids.get(self.type, f"{schema}-{name}" if self.has_schemas else name)
