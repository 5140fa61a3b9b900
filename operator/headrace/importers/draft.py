"""What an importer builds, before it is worded as manifests.

Drafts are mutable and are not validated, because an importer goes back to earlier stages, and because a stage
that is wrong must still be written and reported. Options are spelt as in a manifest; None and defaults are
left out later. A credential is held apart from the options, so that it can only end up in a Secret.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED, OnError
from headrace.importers.names import slug, unused

# Begins the name of a working field that carries a header attribute.
HEADER_PREFIX = "header_"


class SourceError(ValueError):
    """A file cannot be imported at all. The message says why, and quotes no credential."""


@dataclass(frozen=True)
class Credential:
    """A secret option of a Connection. It becomes a reference to a Secret of the Connection's name."""

    # None if the files do not hold it.
    value: str | None = field(default=None, repr=False)
    # Where the other tool got it, such as `the variable DB_PASSWORD`.
    origin: str = ""


@dataclass
class Connection:
    name: str
    type: str
    config: dict[str, Json]
    secrets: dict[str, Credential]


@dataclass
class Stage:
    name: str
    type: str
    inputs: list[str] = field(default_factory=list)
    config: dict[str, Json] = field(default_factory=dict)
    description: str | None = None
    on_error: OnError | None = None
    required_fields: list[str] = field(default_factory=list)
    preconditions: list[str] = field(default_factory=list)
    run_if: str | None = None

    def make_gap(self, reason: str, original: Json) -> None:
        """It keeps its name and its lanes."""
        self.type, self.config = UNSUPPORTED, gap_config(reason, original)


def gap_config(reason: str, original: Json) -> dict[str, Json]:
    return {"reason": reason, "original": original}


def unsupported(name: str, reason: str, original: Json, inputs: Iterable[str] = ()) -> Stage:
    """A gap. It has any lane that is read of it, and needs neither input nor reader.

    Credentials are taken out of the original when it is written.
    """
    return Stage(name, UNSUPPORTED, list(inputs), gap_config(reason, original))


@dataclass
class Pipeline:
    name: str
    stages: list[Stage] = field(default_factory=list)
    # The other fields of its spec, such as description and parameters.
    spec: dict[str, Json] = field(default_factory=dict)

    def stage_name(self, title: str) -> str:
        """One that no stage has yet."""
        return unused(slug(title, "stage"), {each.name for each in self.stages})

    def places(self, stages: Iterable[Stage]) -> list[str]:
        """As a report names them."""
        return [f"{self.name}/{each.name}" for each in stages]


@dataclass
class Job:
    name: str
    # None for a task.
    pipeline: str | None
    # The other fields of its spec, such as schedule.
    spec: dict[str, Json] = field(default_factory=dict)


@dataclass(frozen=True)
class Note:
    """Something that is translated, but differs or needs a look. It is no gap."""

    place: str
    message: str


@dataclass(frozen=True)
class Part:
    """One thing that coverage counts."""

    # In the plural, such as `processors`.
    measure: str
    is_translated: bool
    # The stages made of it, as `pipeline/stage`. If one of them is a gap, it is not translated after all.
    stages: tuple[str, ...] = ()


@dataclass
class Source:
    """One export, tap or script, and what became of it."""

    name: str
    pipelines: list[Pipeline] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    # Those that are no stage.
    gaps: list[Note] = field(default_factory=list)
    # The Connections and Jobs that the user has already.
    expected: set[str] = field(default_factory=set)
    parts: Counter[Part] = field(default_factory=Counter)
    # The text of files to write beside the manifests, by a name that is made of a resource's.
    files: dict[str, str] = field(default_factory=dict)
    # Why nothing came of it.
    failure: str | None = None

    def note(self, place: str, message: str) -> None:
        if Note(place, message) not in self.notes:
            self.notes.append(Note(place, message))

    def count(self, measure: str, is_translated: bool, stages: Iterable[str] = ()) -> None:
        self.parts[Part(measure, is_translated, tuple(stages))] += 1

    def fail(self, reason: str) -> None:
        self.failure, self.pipelines, self.jobs, self.files = reason, [], [], {}


@dataclass
class Migration:
    """All that one command imports. Names are unique across it, and Connections are shared."""

    sources: list[Source] = field(default_factory=list)
    connections: dict[str, Connection] = field(default_factory=dict)
    # Files that were passed over, each with the reason.
    skipped: list[Note] = field(default_factory=list)
    # Values that no original, reason or note may show, besides those of the Connections.
    hidden: set[str] = field(default_factory=set, repr=False)

    def add_source(self, name: str) -> Source:
        self.sources.append(Source(name))
        return self.sources[-1]

    def pass_over(self, name: str, reason: str, *, is_named: bool) -> None:
        """A file of another kind may lie in a folder. It is a failure only if the user named it."""
        if is_named:
            self.add_source(name).fail(reason)
        else:
            self.skipped.append(Note(name, reason))

    def add_pipeline(self, source: Source, title: str) -> Pipeline:
        taken = {each.name for other in self.sources for each in other.pipelines}
        source.pipelines.append(Pipeline(unused(slug(title), taken)))
        return source.pipelines[-1]

    def add_job(self, source: Source, pipeline: Pipeline, title: str | None = None) -> Job:
        taken = {each.name for other in self.sources for each in other.jobs}
        source.jobs.append(Job(unused(slug(title) if title else pipeline.name, taken), pipeline.name))
        return source.jobs[-1]

    def connection(
        self,
        title: str,
        type_: str,
        config: Mapping[str, Json],
        secrets: Mapping[str, Credential] | None = None,
    ) -> str:
        """The name of a Connection with these options: an equal one that is there already, or a new one."""
        wanted = (type_, dict(config), dict(secrets or {}))
        for each in self.connections.values():
            if (each.type, each.config, each.secrets) == wanted:
                return each.name
        name = unused(slug(title, type_), self.connections)
        self.connections[name] = Connection(name, *wanted)
        return name

    def volume(self, claim: str) -> str:
        return self.connection(claim, "volume", {"claimName": claim})

    def local_disk(self, claim: str | None, remark: Callable[[str], None]) -> str | None:
        """The Connection for a path on the other tool's own disk, if the user has named a claim for it."""
        if claim:
            return self.volume(claim)
        remark("its path is on the engine's own disk; for a cluster, import with --volume CLAIM")
        return None

    def secret_values(self) -> set[str]:
        credentials = (
            each for connection in self.connections.values() for each in connection.secrets.values()
        )
        return self.hidden | {each.value for each in credentials if each.value}
