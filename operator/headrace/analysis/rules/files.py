"""Whether a stage would replace the files of another or its own input, or append the same records twice.

An origin takes every new file for new records. That is wrong of the files that its own records were written
to, and of those that another Job writes anew in each run.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Literal, NamedTuple

from headrace.analysis.graph import Graph
from headrace.analysis.issues import issue
from headrace.analysis.rules.runs import coverage_of, is_dated
from headrace.api.pipeline import Issue
from headrace.plugin.config import Connections, OriginConfig
from headrace.stages.connectors.files.config import FilesRead, FilesWrite
from headrace.stages.processors.lookup.config import Lookup
from headrace.stages.storage import partitions, paths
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


def check_own_files(graph: Graph) -> Iterator[Issue]:
    for name, origins in graph.origins().items():
        writer = graph.nodes[name].config
        if not isinstance(writer, FilesWrite):
            continue
        for origin in sorted(origins):
            reader = graph.nodes[origin].config
            if (
                isinstance(reader, FilesRead)
                and reader.connection == writer.connection
                and _reads(reader, writer)
            ):
                message = (
                    f"'{origin}' would read these files as new input; write them outside '{reader.path}'"
                )
                yield graph.nodes[name].issue("ReadsOwnOutput", ("config", "path"), message)


def check_replaced_inputs(
    graphs: Mapping[str, Graph], repeating: set[str], connections: Connections
) -> Iterator[tuple[str, Issue]]:
    """Each of the Jobs that run repeatedly which appends what another Job gives in full each time."""
    coverages = {job: coverage_of(graph) for job, graph in graphs.items()}
    replaced: defaultdict[object, list[tuple[str, FilesWrite]]] = defaultdict(list)
    for job, coverage in coverages.items():
        for name in coverage.replacing():
            config, nodes = coverage.configs[name], graphs[job].nodes
            is_same = coverage.is_whole(name) and not any(map(is_dated, nodes.values()))
            if isinstance(config, FilesWrite) and is_same and (system := _system(config, connections)):
                replaced[system].append((job, config))
    for job in sorted(repeating & graphs.keys()):
        for name in coverages[job].appending_unasked():
            for origin, reader in coverages[job].direct_origins(name).items():
                if not isinstance(reader, FilesRead) or reader.states_read():
                    continue
                writers = replaced[_system(reader, connections)]
                if other := next((each for each, writer in writers if _reads(reader, writer)), None):
                    message = (
                        f"stage '{name}': the Job '{other}' replaces the files of '{origin}', so it would "
                        "append their records a second time. To keep only the latest copy, set "
                        f"mode: Replace, with read: All on '{origin}'. To keep every copy, state mode: Append"
                    )
                    yield job, issue("RepeatedRecords", ("spec", "pipeline"), message)


def check_removed_inputs(
    graphs: Mapping[str, Graph], connections: Connections
) -> Iterator[tuple[str, Issue]]:
    """Each Job that would remove files which another Job reads, and which are not its output."""
    readers: defaultdict[object, list[tuple[str, str]]] = defaultdict(list)
    for job, graph in graphs.items():
        for node in graph.nodes.values():
            reader = node.config.file if isinstance(node.config, Lookup) else node.config
            if isinstance(reader, FilesRead) and (pattern := reader.selection().pattern):
                readers[_system(reader, connections), reader.selection().folder].append((job, pattern))
    for job, graph in graphs.items():
        for name, node in graph.nodes.items():
            writer = node.config
            if not (isinstance(writer, FilesWrite) and writer.mode == "Replace") or writer.per_table:
                continue
            system = _system(writer, connections)
            for other, pattern in readers[system, writer.folder()] if system else ():
                is_output = pattern.startswith(("part", "*", "?", "[")) or "/" in pattern
                if (
                    other != job
                    and not is_output
                    and pattern.removesuffix(".gz").endswith(f".{writer.format}")
                ):
                    message = (
                        f"stage '{name}' replaces '{writer.path}', and would remove '{pattern}' there, which "
                        f"the Job '{other}' reads. Give the stage its own path"
                    )
                    yield job, issue("TablesCollide", ("spec", "pipeline"), message)


def _system(config: FilesRead | FilesWrite, connections: Connections) -> object:
    found = connections.get(config.connection or "")
    return found and (found.address(), found.site())


def _reads(reader: FilesRead, writer: FilesWrite) -> bool:
    """Whether the reader is sure to select the writer's files."""
    if reader.match or "${" in f"{reader.connection}{reader.path}{writer.path}":
        return False
    folders = [
        *["a.table"] * writer.per_table,
        *(partitions.folder_name(each, "0") for each in writer.partition_by),
    ]
    path = paths.join(writer.folder(), "/".join([*folders, f"part-0.{writer.extension()}"]))
    selection = reader.selection()
    is_inside = path.startswith(paths.join(selection.folder, "")) and path.startswith(
        "/"
    ) == selection.folder.startswith("/")
    has_format = bool(reader.format or paths.format_of(path))
    return (
        is_inside
        and has_format
        and paths.matches(selection.pattern or "**", paths.relative(path, selection.folder))
    )
