"""Tells where a Job meets what an earlier version of another Job wrote.

That takes a writer which leaves its earlier output in place, and a reader which reads all of it in each run.
Such a reader must suit both versions of the writer, so it does not help to change the two together.
"""

from collections.abc import Mapping
from typing import Literal

from headrace.analysis.discovery import TASK_STAGE, Access, names
from headrace.analysis.lineage import Deployment, Lineage
from headrace.plugin.config import DestinationConfig, OriginConfig, StageConfig
from headrace.plugin.tables import TableInfo


def rereaders(
    before: Mapping[str, Deployment], after: Mapping[str, Deployment], lineages: tuple[Lineage, Lineage]
) -> dict[tuple[str, str], list[Access]]:
    """By the writer's Job and the System."""
    found: dict[tuple[str, str], list[Access]] = {}
    for reader, system, writers in lineages[1].feeds:
        earlier = {
            each.job for each in lineages[0].flow.writers.get(system, ()) if keeps_earlier(each, before)
        }
        for job in sorted(earlier & {each.job for each in writers if keeps_earlier(each, after)}):
            if reads_again(reader, after):
                found.setdefault((job, system), []).append(reader)
    return found


def reads_again(reader: Access, deployments: Mapping[str, Deployment]) -> bool:
    config, dataset = config_behind(reader, deployments), reader.dataset
    if _is_of_one_run(reader):
        return False
    if reader.stage == TASK_STAGE:
        return True
    # Any other stage looks things up, in all that there is.
    return _covers(config, dataset.table) if isinstance(config, OriginConfig) else config is not None


def keeps_earlier(writer: Access, deployments: Mapping[str, Deployment]) -> bool:
    config, dataset = config_behind(writer, deployments), writer.dataset
    if not isinstance(config, DestinationConfig) or _is_of_one_run(writer):
        return config is not None
    is_whole, table = _delivered(writer, deployments)
    match config.write_mode(table):
        case "Replace":
            return bool(dataset.layout and dataset.layout.keeps_earlier_files and not is_whole)
        case "Load" | "Upsert":
            # A replica whose rows an edit outdates is loaded anew: see `edits.outdated`.
            return not (is_whole or table)
    return True


def contents(
    writer: Access, deployments: Mapping[str, Deployment]
) -> Literal["All", "Copies", "Latest"] | None:
    """Which records it leaves after several runs: each once, each many times, or those of the last run."""
    config, layout = config_behind(writer, deployments), writer.dataset.layout
    if not isinstance(config, DestinationConfig):
        return None
    if _goes_by_the_run(deployments[writer.job]):
        return None
    is_whole, table = _delivered(writer, deployments)
    match config.write_mode(table):
        case "Append" if is_whole:
            return "Copies"
        case "Replace" if not is_whole:
            return None if layout and layout.keeps_earlier_files else "Latest"
    return "All"


def hands_over_again(writer: Access, deployments: Mapping[str, Deployment]) -> bool:
    """Whether each run gives all of its records once more to a reader that takes only what is new."""
    if not (held := contents(writer, deployments)):
        return False
    # A table that is loaded anew has the same rows, which its reader knows by their replication key.
    return held == "Copies" or bool(writer.dataset.layout and _delivered(writer, deployments)[0])


def _goes_by_the_run(deployment: Deployment) -> bool:
    """What goes by the run's date is another part of the source each time, even if it is read whole."""
    return "${run." in deployment.pipeline.model_dump_json() + deployment.job.spec.model_dump_json()


def _delivered(writer: Access, deployments: Mapping[str, Deployment]) -> tuple[bool, TableInfo | None]:
    """Whether each run brings the writer all of its source, and the table that this is."""
    graph, _ = deployments[writer.job].resolved
    above = (graph.nodes[name].config for name in graph.origins()[writer.stage or ""])
    origins = [each for each in above if isinstance(each, OriginConfig)]
    is_whole = all(_covers(each, writer.dataset.table) for each in origins)
    name = writer.dataset.table or next((name for each in origins for name in each.table_names()), None)
    return is_whole, TableInfo(name=name, keys=("key",), load="any" if is_whole else None) if name else None


def _covers(origin: OriginConfig, table: str | None) -> bool:
    return origin.delivers_everything() or bool(table and origin.loads_in_each_run(table))


def _is_of_one_run(access: Access) -> bool:
    place = f"{access.dataset.id}/{access.dataset.pattern}"
    return names.any_run(place) != place


def config_behind(access: Access, deployments: Mapping[str, Deployment]) -> StageConfig | None:
    node = (
        deployments[access.job].resolved[0].nodes.get(access.stage or "")
        if access.job in deployments
        else None
    )
    return node.config if node else None
