"""SQL that a model runs besides its query. A manifest has it only as Jinja, so just its names can be read."""

import re

from headrace.importers.dbt.manifest import Manifest, Node

_RUNS_SQL = re.compile(r"\b(?:run_query|statement|adapter\s*\.\s*execute)\s*\(")
_NEEDS_NO_COLUMN = re.compile(r"\s*(?:grant|revoke|analyze|vacuum)\b[^;(]*;?\s*", re.IGNORECASE)
_COMPUTED_TABLE = re.compile(
    r"""\b(?:from|join)\s+[\w."]*(?:\{\{-?|['"]\s*[~+])\s*+(?!this\b|ref\b|source\b)""", re.IGNORECASE
)
_QUALIFIED = re.compile(
    r"""\b(?:from|join|update)\s+((?:(?:\w+|"[^"]+")\.){1,2}(?:\w+|"[^"]+"))(?=[\s;,)'"]|$)""", re.IGNORECASE
)


def unread_sql(node: Node, manifest: Manifest) -> tuple[str, list[str]] | None:
    """Why the node may read more than its query does, and the texts that say what: its own, then macros."""
    hooks = [
        str(each.get("sql") if isinstance(each, dict) else each)
        for option in ("pre-hook", "post-hook", "sql_header")
        if (given := node.config.get(option))
        for each in (given if isinstance(given, list) else [given])
    ]
    hooks = [each for each in hooks if not _NEEDS_NO_COLUMN.fullmatch(each)]
    builtin = ("macro.dbt.", f"macro.dbt_{manifest.metadata.adapter_type}.")
    macros = {
        name: manifest.macros[name].macro_sql
        for name in sorted(manifest.macros_behind(node.depends_on.macros))
        if name in manifest.macros and not name.startswith(builtin)
    }
    if any(map(_RUNS_SQL.search, (node.raw_code, *macros.values()))):
        own = "\n".join([*hooks, node.raw_code])
        return "it runs other SQL, with run_query or statement", [own, *macros.values()]
    own = "\n".join(hooks)
    is_called = any(name.rpartition(".")[2] in own for name in macros)
    return (
        ("it has a hook that may read the table", [own, *(macros.values() if is_called else ())])
        if own
        else None
    )


def computes_a_table(text: str) -> bool:
    return bool(_COMPUTED_TABLE.search(text))


def qualified_tables(text: str) -> list[str]:
    return _QUALIFIED.findall(text)


def has_word(text: str, word: str) -> bool:
    return word.lower() in text.lower() and bool(re.search(rf"(?i)(?<!\w){re.escape(word)}(?!\w)", text))
