"""Whether records would come back as new files, and be appended again, or input be replaced.

An origin takes every new file for new records. That is wrong of the files that its own records were written
to, and of those that another Job writes anew in each run.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from headrace.analysis.graph import Graph
from headrace.analysis.issues import issue
from headrace.analysis.rules.runs import coverage_of, is_dated
from headrace.api.pipeline import Issue
from headrace.plugin.config import Connections
from headrace.stages.connectors.files.config import FilesRead, FilesWrite
from headrace.stages.processors.lookup.config import Lookup
from headrace.stages.storage import partitions, paths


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
