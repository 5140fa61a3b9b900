"""Scripts of SQLstream s-Server and Kinesis Data Analytics as manifests.

`script` runs the statements against a catalog. `flows` follows that back from each sink, and has `foreign`
and `selects` make `relations` of its parts. `pipelines` gives those stages their names.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from headrace.importers.credentials import is_secret_name
from headrace.importers.draft import Migration, Note, SourceError
from headrace.importers.files import File, read_files
from headrace.importers.sqlstream.flows import Surroundings
from headrace.importers.sqlstream.pipelines import Assembly
from headrace.importers.sqlstream.script import read_script
from headrace.translate.parsing import Token
from headrace.translate.sqlstream.tokens import statements


def import_scripts(path: Path, given: Surroundings, *, together: bool) -> Migration:
    migration, files = Migration(), list(read_files(path, (".sql",)))
    scripts = (
        [(str(path), path.resolve().stem, files)] if together else [(it.name, it.stem, [it]) for it in files]
    )
    words: set[str] = set()
    for name, title, parts in scripts:
        source = migration.add_source(name)
        try:
            text = "\n;".join(map(File.text, parts))
            tokens = [token for each in statements(text) for token in each.tokens]
            words.update(token.value.upper() for token in tokens)
            migration.hidden.update(_credentials(tokens))
            Assembly(migration, source, read_script(text, is_complete=together), given).run(title)
        except SourceError as error:
            source.fail(str(error))
        except RecursionError:
            source.fail("its views or expressions are nested too deeply")
        if not (source.pipelines or source.failure):
            source.fail("it defines no pump and no view")
            if not (together or parts[0].is_named):
                migration.skipped.append(Note(name, f"{migration.sources.pop().failure}; see --together"))
    if words and (
        unknown := [name for name in (*given.sources, *given.tables, *given.sinks) if name not in words]
    ):
        raise SourceError(f"no script names a stream or a table {unknown[0]}")
    return migration


def _credentials(tokens: Sequence[Token]) -> list[str]:
    return [
        value.value for name, value in pairwise(tokens) if value.kind == "text" and is_secret_name(name.value)
    ]
