"""Whether a stage that replaces files would remove those of another stage, or of another Job."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Literal, NamedTuple

from headrace.analysis.graph import Graph
from headrace.analysis.issues import issue
from headrace.api.pipeline import Issue
from headrace.plugin.config import Connections, OriginConfig
from headrace.stages.connectors.files.config import FilesWrite
from headrace.stages.storage.partitions import key_of

# In a layout, the name of any table. `key=` stands for any value of a partition.
_ANY_TABLE = "*"


def check_replaced_files(graph: Graph) -> Iterator[Issue]:
    """Files say which Job wrote them but not which stage, so here a doubt is enough."""
    writers = _writers(graph)
    if all(each.mode == "Append" for each in writers.values()):
        return
    origins = graph.origins()

    def run_together(one: str, other: str) -> bool:
        configs = (graph.nodes[name].config for name in origins[one] | origins[other])
        is_whole = all(isinstance(each, OriginConfig) and each.delivers_everything() for each in configs)
        return is_whole or origins[one] == origins[other]

    for (name, config), (other_name, other) in permutations(writers.items(), 2):
        if config.connection != other.connection or _reach(config, other) == "No":
            continue
        # Two that replace the same files in each run make one result.
        is_alike = config.mode == other.mode and (
            config.mode == "Replace" or _layout(config) == _layout(other)
        )
        if not (is_alike and run_together(name, other_name)):
            message = (
                f"mode {config.mode} would remove the files that '{other_name}' writes in '{other.path}'; "
                "give each its own path"
            )
            yield graph.nodes[name].issue("TablesCollide", ("config", "path"), message)


class _Output(NamedTuple):
    job: str
    stage: str
    config: FilesWrite


def check_jobs_files(
    namespace: str, graphs: Mapping[str, Graph], connections: Connections
) -> Iterator[tuple[str, Issue]]:
    """Each Job that is sure to meet the files of another. The engine stops the rest before it removes any."""
    # By system, and each folder that an output lies in or below.
    outputs: defaultdict[tuple[object, ...], list[_Output]] = defaultdict(list)
    replacing = []
    for job, graph in graphs.items():
        for stage, config in _writers(graph).items():
            if system := connections.get(config.connection or ""):
                place, output = (system.address(), system.site(), config.format), _Output(job, stage, config)
                folders = _folders(config)
                for depth in range(len(folders) + 1):
                    outputs[*place, *folders[:depth]].append(output)
                replacing += [(output, (*place, *folders))] * (config.mode != "Append")
    for (job, stage, config), key in replacing:
        allowed = {job, *(each.removeprefix(f"{namespace}/") for each in config.take_over_from)}
        others = (each for each in outputs[key] if each.job not in allowed)
        if other := next((each for each in others if _reach(config, each.config) == "Yes"), None):
            message = (
                f"stage '{stage}' replaces '{config.path}', and would remove the files that the Job "
                f"'{other.job}' writes in '{other.config.path}'. Give each its own path. "
                f"If this Job succeeds it, add takeOverFrom: [{other.job}]"
            )
            yield job, issue("TablesCollide", ("spec", "pipeline"), message)


def _writers(graph: Graph) -> dict[str, FilesWrite]:
    """Without those whose place is left to a Job's parameters."""
    configs = {name: node.config for name, node in graph.nodes.items()}
    return {
        name: each
        for name, each in configs.items()
        if isinstance(each, FilesWrite) and "${" not in f"{each.connection}{each.path}"
    }


def _folders(config: FilesWrite) -> list[str]:
    return config.folder().split("/") if config.folder() else []


def _layout(config: FilesWrite) -> list[str]:
    keys = [f"{key_of(field)}=" for field in config.partition_by]
    return [*_folders(config), *[_ANY_TABLE] * config.per_table, *keys]


def _reach(config: FilesWrite, other: FilesWrite) -> Literal["No", "Maybe", "Yes"]:
    """Whether the other's files lie where this one replaces. With Maybe, the records decide."""
    if config.mode == "Append":
        return "No"
    own, theirs = _layout(config), _layout(other)
    own = own[: len(own) - len(config.partition_by)] if config.mode == "Replace" else own
    if len(theirs) < len(own) or not all("=" in name for name in theirs[len(own) :]):
        return "No"
    if not all(_may_be(one, each) or _may_be(each, one) for one, each in zip(own, theirs, strict=False)):
        return "No"
    return "Yes" if own == _folders(config) == _folders(other)[: len(own)] else "Maybe"


def _may_be(pattern: str, name: str) -> bool:
    if pattern == _ANY_TABLE:
        return name == _ANY_TABLE or ("." in name and "=" not in name)
    return name.startswith(pattern) if pattern.endswith("=") else name == pattern
