"""A dbt project as one Job with a task, which says what the project reads and writes.

`manifest` reads the file, `project` goes through its models, and `queries` through the SQL of each. No SQL
and no value of a variable is written or reported: only the names of models, tables and columns.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from headrace.analysis.discovery import job_id, job_names
from headrace.analysis.impact import Namespace
from headrace.analysis.lineage import Deployment, connect
from headrace.analysis.manifests import load_manifests
from headrace.analysis.rules.runs import continuous_origins
from headrace.api.job import Job as JobResource
from headrace.api.kinds import parse
from headrace.api.model import Json
from headrace.importers.dbt.dates import why_dated
from headrace.importers.dbt.manifest import read_manifest
from headrace.importers.dbt.project import Project, TableUse
from headrace.importers.dbt.queries import Table
from headrace.importers.draft import Job, Migration, Note, Source, SourceError
from headrace.importers.files import read_files
from headrace.importers.manifests import job_manifest
from headrace.importers.names import slug, unused

_LONGEST_NAME = 253


@dataclass(frozen=True)
class Settings:
    connection: str
    # The Connections of other databases than the one that the models are built in.
    databases: Mapping[str, str]
    name: str | None
    image: str | None
    project_dir: str | None
    schedule: str | None
    after: Sequence[str]
    # Manifests in which to look for the Jobs to follow.
    jobs: Path | None


def import_project(path: Path, settings: Settings) -> Migration:
    # It warns of SQL that it cannot parse by quoting it.
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    migration = Migration()
    inside = (path / each for each in ("target/manifest.json", "manifest.json"))
    for file in read_files(next(filter(Path.is_file, inside), path), ("manifest.json",)):
        source = migration.add_source(file.name)
        try:
            manifest = read_manifest(document := file.json())
            name = settings.name or slug(manifest.metadata.project_name or "", "dbt")
            job = Job(unused(name, {x.name for each in migration.sources for x in each.jobs}), None)
            dated = why_dated(manifest, document, Path(file.name).absolute().parent.parent)
            _fill(job, Project(manifest), settings, source, dated)
            source.jobs.append(job)
        except SourceError as error:
            source.fail(str(error))
    return migration


def _fill(job: Job, project: Project, settings: Settings, source: Source, dated: str | None) -> None:
    uses = project.uses()
    home = Counter(each.database for each in sorted(project.built or uses)).most_common(1)
    connections = {"": settings.connection} | {name.lower(): settings.connection for name, _ in home}
    connections |= {database.lower(): name for database, name in settings.databases.items()}

    def place(table: Table) -> dict[str, Json]:
        connection = connections[table.database.lower()]
        return {"connection": connection, "schema": table.schema or None, "table": table.name}

    foreign = {each for each in (*uses, *project.built) if each.database.lower() not in connections}
    for database in sorted({each.database for each in foreign}):
        advice = f"its tables are left out, and so are not protected; give --database {database}=CONNECTION"
        source.gaps.append(Note(f"database {database}", advice))
    reads = [place(table) | x for table, use in uses.items() if table not in foreign for x in _reads(use)]
    writes = [place(each) for each in sorted(project.built - foreign)]
    folder = [
        x
        for flag in ("--project-dir", "--profiles-dir")
        for x in (flag, settings.project_dir)
        if settings.project_dir
    ]
    # A pod can write only below /tmp.
    scratch = f"/tmp/dbt-{job.name}"
    env = {"DBT_TARGET_PATH": scratch, "DBT_LOG_PATH": scratch, "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
    task = {
        "image": settings.image or f"{job.name}-dbt",
        "command": ["dbt", "build", *folder],
        "usesDate": bool(dated),
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "reads": reads,
        "writes": writes or [{"connection": settings.connection}],
    }
    job.spec = {"task": task}
    after = list(dict.fromkeys([*settings.after, *_writers(job, settings.jobs, source)]))
    job.spec = {"schedule": settings.schedule and {"cron": settings.schedule}, "after": after, "task": task}
    source.expected |= {*connections.values(), *after}
    if dated:
        advice = "If the project never reads the run's date, set task.usesDate to false"
        source.note(f"Job/{job.name}", f"a backfill runs it for each date, because {dated}. {advice}")
    if not settings.image:
        source.note(f"Job/{job.name}", "for a cluster, give --image: one that has dbt and the project")
    if not (after or settings.schedule):
        advice = (
            "it would run only once; give --after JOB, or --jobs DIR to find the Jobs that load its sources"
        )
        source.note(f"Job/{job.name}", advice)
    _report(project, uses, source)


def _reads(use: TableUse) -> Iterator[dict[str, Json]]:
    """One read for the columns that are known, and one without columns for whatever may need more."""
    unknown = use.unresolved.keys() | use.published_by
    if use.columns:
        everyone = use.readers.union(*use.columns.values())
        yield {
            "columns": sorted(use.columns),
            "usedBy": _titles(everyone),
            "columnUsers": [
                {"column": name, "usedBy": _titles(users)}
                for name, users in sorted(use.columns.items())
                if users != everyone
            ],
        }
    if unknown or not use.columns:
        yield {"usedBy": _titles(unknown if use.columns else unknown | use.readers)}


def _titles(names: set[str]) -> list[str]:
    return sorted({each[:_LONGEST_NAME] for each in names})


def _report(project: Project, uses: Mapping[Table, TableUse], source: Source) -> None:
    unknown: dict[tuple[str, str], list[str]] = {each: [] for each in project.failures.items()}
    for table, use in uses.items():
        name = ".".join(filter(None, table[1:]))
        for each in use.unresolved.items():
            unknown.setdefault(each, []).append(name)
        for title in sorted(use.published_by - use.unresolved.keys()):
            source.note(title, f"it ends in every column of {name}, so who needs which of them is unknown")
    for (title, reason), tables in sorted(unknown.items()):
        if tables:
            source.gaps.append(
                Note(title, f"the columns that it needs of {', '.join(tables)} are unknown: {reason}")
            )
        else:
            source.note(title, f"it is taken to read only what its ref and source calls name: {reason}")
    gaps = len({title for (title, _), tables in unknown.items() if tables})
    for index in range(len(project.needs)):
        source.count("queries", index >= gaps)


def _writers(job: Job, folder: Path | None, source: Source) -> list[str]:
    """The Jobs in these manifests that write what the task reads, and that come to an end."""
    if folder is None:
        return []
    manifests = load_manifests([folder])
    if manifests.errors:
        raise SourceError(f"--jobs: {manifests.errors[0].file}: {manifests.errors[0].message}")
    try:
        own = parse(job_manifest(job))
    except ValueError:
        # Validation will say what is wrong with it.
        return []
    assert isinstance(own, JobResource)
    namespace = Namespace(manifests.resources)
    deployments = namespace.deployments | {job.name: Deployment.of_task(own, namespace.connections)}
    if gaps := deployments[job.name].footprint.gaps:
        raise SourceError(f"--jobs: in {folder}, {gaps[0]}; name the right one with --connection")
    flow = connect(deployments.values())
    found = {name for system in flow.feeders(job_id(job.name)) for name in job_names(flow.feeders(system))}
    # One that follows the task cannot come before it too.
    found -= {job.name, *(name for name in found if job.name in deployments[name].job.spec.after)}
    endless = {name for name in found if continuous_origins(deployments[name].resolved[0])}
    for name in sorted(endless):
        source.note(f"Job/{job.name}", f"'{name}' writes a source and never ends, so it cannot be followed")
    return sorted(found - endless)
