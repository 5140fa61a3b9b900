"""CDAP and Cloud Data Fusion pipelines as manifests.

`export` reads a file into nodes, and `pipeline` walks them in order. For each, `catalogue` has a function
that reads its `properties` and adds stages to a `chain`, which knows the columns so far.
"""

from collections.abc import Mapping
from pathlib import Path

from headrace.api.wording import did_you_mean
from headrace.importers.cdap.chain import Setting
from headrace.importers.cdap.export import Export, read_export
from headrace.importers.cdap.macros import MACRO, Macros
from headrace.importers.cdap.pipeline import Translation
from headrace.importers.credentials import is_secret_name
from headrace.importers.draft import Migration, Source, SourceError
from headrace.importers.files import read_files


def import_pipelines(path: Path, arguments: Mapping[str, str], volume: str | None) -> Migration:
    migration, known = Migration(), set[str]()
    migration.hidden |= {value for key, value in arguments.items() if is_secret_name(key)}
    for file in read_files(path, (".json",)):
        source = Source(file.name)
        try:
            if not (export := read_export(file.json(), file.stem)):
                migration.pass_over(file.name, "it is no export of a pipeline", is_named=file.is_named)
                continue
            macros = Macros(arguments)
            pipeline = migration.add_pipeline(source, export.title)
            Translation(Setting(export, migration, source, pipeline, macros, volume)).run()
            known |= macros.used | macros.names.keys() | _keys(export)
        except SourceError as error:
            source.fail(str(error))
        migration.sources.append(source)
    if unknown := [key for key in arguments if key not in known]:
        raise SourceError(f"no pipeline has a macro '{unknown[0]}'{did_you_mean(unknown[0], known)}")
    return migration


def _keys(export: Export) -> set[str]:
    """Also those in stages that are gaps."""
    nodes = [*export.nodes, *export.post_actions]
    return {key for node in nodes for text in node.properties.values() for key in MACRO.findall(text)}
