"""StreamSets exports as manifests.

`export` reads a file into nodes, and `pipeline` walks them in order. For each, `catalogue` has a function
that reads its `options` and adds stages to a `chain`. A `flow` says what the records of a lane look like.
"""

from collections.abc import Mapping
from pathlib import Path

from headrace.api.wording import did_you_mean
from headrace.importers.draft import Migration, SourceError
from headrace.importers.files import read_files
from headrace.importers.streamsets.export import read_export
from headrace.importers.streamsets.pipeline import Translation


def import_exports(path: Path, parameters: Mapping[str, str], volume: str | None) -> Migration:
    migration, known = Migration(), set[str]()
    for file in read_files(path, (".json",)):
        try:
            export = read_export(file.json(), file.stem)
        except SourceError as error:
            migration.add_source(file.name).fail(str(error))
            continue
        if export:
            translation = Translation(migration, migration.add_source(file.name), export, parameters, volume)
            translation.run()
            known |= translation.parameters.names()
        else:
            migration.pass_over(
                file.name, "it is no export of a pipeline or a fragment", is_named=file.is_named
            )
    if unknown := [name for name in parameters if name not in known]:
        raise SourceError(f"no pipeline has a parameter '{unknown[0]}'{did_you_mean(unknown[0], known)}")
    return migration
