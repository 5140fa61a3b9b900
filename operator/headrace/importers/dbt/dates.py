"""Whether a dbt project may read the run's date. In doubt it may, since a backfill would else skip dates."""

import json
import re
from pathlib import Path

from headrace.api.model import Json
from headrace.importers.dbt.manifest import Manifest

# Whatever its argument, which may be computed, and a `var` may be set from the environment.
_READS_VARIABLES = re.compile(r"\b(env_)?var\b")
# These files must read variables, for the Connection. So only the names count there.
_NAMES_THE_RUN = re.compile(rb"HEADRACE_RUN|env_var\s*\((?!\s*\\?['\"]\w+\\?['\"]\s*[,)])")


def why_dated(manifest: Manifest, document: Json, folder: Path) -> str | None:
    """`folder` is the project's, if the manifest is still in its `target`."""
    assert isinstance(document, dict)
    own = ("dbt", f"dbt_{manifest.metadata.adapter_type}")
    for node in manifest.nodes.values():
        if node.language != "sql":
            return f"{node.title} is not SQL"
    for section in ("nodes", "sources", "macros"):
        for key, each in document.get(section, {}).items():
            if each.get("package_name") not in own and _READS_VARIABLES.search(_text(each)):
                return f"{key} reads a variable"
    # The manifest has only the rendered values of much that these files say.
    try:
        files = {folder / "dbt_project.yml", folder / "profiles.yml", *folder.rglob("*.y*ml")}
        named = next((x for x in sorted(files) if _NAMES_THE_RUN.search(x.read_bytes())), None)
    except OSError:
        return "dbt_project.yml and profiles.yml cannot be read beside the manifest's folder"
    return f"{named.relative_to(folder)} may read a variable of the run" if named else None


def _text(value: Json) -> str:
    return json.dumps(value).replace("\\n", " ").replace("\\t", " ")
