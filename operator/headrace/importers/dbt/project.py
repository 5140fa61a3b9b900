"""Follows a project's models in order, to the columns that they need of tables which dbt does not build."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from headrace.importers.dbt.manifest import Manifest, Node
from headrace.importers.dbt.queries import Needs, Resolver, Shape, Table, UnresolvedError
from headrace.importers.dbt.unread_sql import computes_a_table, has_word, qualified_tables, unread_sql
from headrace.importers.draft import SourceError

_IS_INCREMENTAL = "macro.dbt.is_incremental"
_BRANCHES = re.compile(
    r"\{%-?\s*if\s+(?:not\s+)?is_incremental\(\)\s*-?%\}((?:(?!\{%).)*)"
    r"(?:\{%-?\s*else\s*-?%\}((?:(?!\{%).)*))?\{%-?\s*endif\s*-?%\}",
    re.DOTALL,
)
_NO_SQL = re.compile(r"\{#.*?#\}|\{\{-?\s*config\(.*?\)\s*-?\}\}", re.DOTALL)
_RELATION = re.compile(r"""\{\{-?\s*(?:this|(ref|source)\(([\w\s,'"-]*)\))\s*-?\}\}""")
_SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted")
_CATALOGS = ("information_schema", "pg_catalog")


@dataclass
class TableUse:
    """Models, snapshots and tests are named by their titles."""

    readers: set[str] = field(default_factory=set)
    # Those that need each column.
    columns: dict[str, set[str]] = field(default_factory=dict)
    # Those that may need any column, each with the reason.
    unresolved: dict[str, str] = field(default_factory=dict)
    # The models that end in all of its columns, for readers outside the project.
    published_by: set[str] = field(default_factory=set)


class Project:
    def __init__(self, manifest: Manifest) -> None:
        """Raises SourceError."""
        self._manifest, self._nodes = manifest, manifest.sources | manifest.nodes
        try:
            self._dialect = sqlglot.Dialect.get_or_raise(manifest.metadata.adapter_type or "none given")
        except ValueError:
            raise SourceError(
                f"the SQL of the adapter '{manifest.metadata.adapter_type}' cannot be read"
            ) from None
        self._tables = {key: self._table(key, node) for key, node in self._nodes.items()}
        self.built = {self._tables[key] for key, node in manifest.nodes.items() if node.is_stored}
        self._builders = {self._tables[key]: key for key in manifest.nodes}
        self._shapes: dict[Table, Shape] = {}
        # What could not be followed at all, with the reason.
        self.failures: dict[str, str] = {}
        self.needs: dict[str, Needs] = {}
        # The order only keeps the recursion shallow. A model may also name another's table without `ref`.
        for key in self._in_order():
            self._shape(self._tables[key])
        # Only now, because such SQL may name any model, also a later one.
        for key in self.needs:
            self._follow_unread(key)
        for key in manifest.sources:
            self._follow_source(key)

    def uses(self) -> dict[Table, TableUse]:
        """Of the tables that the project reads and does not build."""
        found: dict[Table, TableUse] = {}
        known = self._known_columns()
        consumed = {
            x
            for node in self._nodes.values()
            if node.is_stored or node.materialized == "ephemeral"
            for x in node.depends_on.nodes
        }
        for key, needs in self.needs.items():
            node, whole = self._nodes[key], dict(needs.whole)
            for need in sorted(needs.columns, key=lambda each: each.column):
                name, homes = need.column, need.homes
                # The query runs, so a table that is known to have the column is the one that it comes from.
                sure = homes if need.is_sure else {each for each in homes if (each, name) in known}
                for table in sure:
                    found.setdefault(table, TableUse()).columns.setdefault(name, set()).add(node.title)
                for table in () if sure else homes | need.outer_homes:
                    whole.setdefault(
                        table, f"'{name}' may be a column of several tables; write its table before it"
                    )
            for table in needs.tables | whole.keys():
                found.setdefault(table, TableUse()).readers.add(node.title)
            for table, reason in whole.items():
                found[table].unresolved[node.title] = reason
            for table in (
                self._shape(self._tables[key]).tables if node.is_stored and key not in consumed else ()
            ):
                found.setdefault(table, TableUse()).published_by.add(node.title)
        return {
            table: use
            for table, use in sorted(found.items())
            if table not in self._builders and table.schema.lower() not in _CATALOGS
        }

    def _known_columns(self) -> set[tuple[Table, str]]:
        """What some query is sure to need, and what the YAML of a source or a seed lists."""
        needed = (each for needs in self.needs.values() for each in needs.columns)
        known = {(table, each.column) for each in needed if each.is_sure for table in each.homes}
        for key, node in self._nodes.items():
            if not node.is_query:
                known |= {(self._tables[key], self._folded(name)) for name in node.columns}
        return known

    def _in_order(self) -> list[str]:
        graph = {key: node.depends_on.nodes for key, node in self._manifest.nodes.items()}
        try:
            return [key for key in TopologicalSorter(graph).static_order() if key in self._nodes]
        except CycleError:
            raise SourceError("its models depend on each other in a cycle") from None

    def _follow(self, key: str) -> None:
        node, needs = self._nodes[key], self.needs.setdefault(key, Needs())
        parents = self._shapes_of(node.depends_on.nodes)
        try:
            self._resolve(key, needs)
        except (UnresolvedError, RecursionError) as error:
            reason = str(error) if isinstance(error, UnresolvedError) else "its SQL is nested too deeply"
            self.failures[node.title] = reason
            needs.take_whole(Shape.beside([parents, *map(Shape.of, needs.tables)]), reason)
        for table in parents.tables - needs.tables:
            needs.whole.setdefault(table, "it depends on the table, which its compiled SQL does not name")

    def _shapes_of(self, keys: Iterable[str]) -> Shape:
        return Shape.beside(self._shape(self._tables[each]) for each in keys if each in self._nodes)

    def _follow_unread(self, key: str) -> None:
        node, needs = self._nodes[key], self.needs[key]
        if reason := self.failures.get(node.title):
            needs.take_whole(self._named_in(node.compiled_code or node.raw_code), reason)
        if found := unread_sql(node, self._manifest):
            reason, texts = found
            text = "\n".join(texts)
            keys = [key] if has_word(text, "this") else []
            keys += node.depends_on.nodes if re.search(r"\b(?:source|ref)\s*\(", text) else []
            keys += self._manifest.sources if computes_a_table(texts[0]) else []
            needs.take_whole(Shape.beside([self._shapes_of(keys), self._named_in(text)]), reason)

    def _named_in(self, text: str) -> Shape:
        """The tables that a text which cannot be parsed may mean."""
        words = set(re.findall(r"\w+", text.lower()))
        shapes = [
            self._shape(table)
            for key, table in self._tables.items()
            for name in (table.name, self._nodes[key].name)
            if words.issuperset(re.findall(r"\w+", name.lower())) and has_word(text, name)
        ]
        for name in qualified_tables(text):
            with suppress(sqlglot.errors.SqlglotError):
                table_node = exp.to_table(name, dialect=self._dialect)
                shapes.append(self._shape_of(normalize_identifiers(table_node, self._dialect)))
        return Shape.beside(shapes)

    def _follow_source(self, key: str) -> None:
        """dbt itself reads a source, to cut it into batches and to check its freshness."""
        node, shape = self._nodes[key], self._shape(self._tables[key])
        given = [node.config.get("event_time"), node.loaded_at_field, (node.freshness or {}).get("filter")]
        if not (any(given) or node.loaded_at_query):
            return
        needs = self.needs[key] = Needs()
        try:
            for each in filter(None, given):
                tree = self._parsed(f"SELECT {each} FROM result")
                Resolver(self._shape_of, needs).query(tree, {self._folded("result"): shape})
        except (UnresolvedError, RecursionError):
            needs.take_whole(shape, "its event_time, loaded_at_field or freshness filter cannot be read")
        if node.loaded_at_query:
            named = self._named_in(node.loaded_at_query)
            needs.take_whole(Shape.beside([shape, named]), "it has a loaded_at_query")

    def _resolve(self, key: str, needs: Needs) -> None:
        node, table = self._nodes[key], self._tables[key]
        if node.language != "sql":
            raise UnresolvedError(f"it is written in {node.language.capitalize()}")
        if node.compiled_code is None:
            raise UnresolvedError("it has no compiled SQL; run `dbt compile` for the whole project")
        if not node.compiled_code.strip() and node.resource_type == "operation":
            return
        trees = [self._parsed(node.compiled_code)]
        # A first look, since an incremental model reads its own result.
        shape = Resolver(self._shape_of, first := Needs()).query(trees[0], {})
        if node.resource_type == "snapshot":
            names = node.config.get("snapshot_meta_column_names")
            renamed = map(str, filter(None, names.values())) if isinstance(names, dict) else ()
            added = (self._folded(each) for each in (*_SNAPSHOT_COLUMNS, *renamed))
            shape = Shape.beside([shape, Shape(frozenset(added))])
        self._shapes[table] = shape
        resolver = Resolver(self._shape_of, needs)
        resolver.query(trees[0], {})
        for column in self._configured_columns(node):
            resolver.query(self._parsed(f"SELECT {column} FROM result"), {self._folded("result"): shape})
        if node.materialized == "incremental" or node.config.get("check_cols") == "all":
            needs.take_whole(shape, "it adds the columns of a * to a table that it keeps")
        for text in self._other_branches(key, reads_itself=table in first.tables):
            resolver.query(self._parsed(text), {})

    def _configured_columns(self, node: Node) -> Iterator[str]:
        """The expressions that dbt itself evaluates on a model's result."""
        config = node.config
        for option in ("unique_key", "updated_at", "check_cols", "event_time", "merge_update_columns"):
            values = config.get(option) or []
            yield from (str(x) for x in (values if isinstance(values, list) else [values]) if x != "all")
        for index in config.get("indexes") or ():
            yield from map(str, index.get("columns", ()) if isinstance(index, dict) else ())
        if isinstance(contract := config.get("contract"), dict) and contract.get("enforced"):
            for name, column in node.columns.items():
                is_quoted = isinstance(column, dict) and bool(column.get("quote"))
                yield exp.to_identifier(name, quoted=is_quoted or None).sql(self._dialect)

    def _other_branches(self, key: str, *, reads_itself: bool) -> list[str]:
        """The compiled SQL of an incremental model is for either a first run or a later one, never both."""
        node = self._nodes[key]
        macros = self._manifest.macros_behind(x for x in node.depends_on.macros if x != _IS_INCREMENTAL)
        code = _NO_SQL.sub("", node.raw_code)
        if node.materialized != "incremental" or not ("is_incremental" in code or _IS_INCREMENTAL in macros):
            return []
        filled = _RELATION.sub(lambda found: self._relation_meant(key, found), code)
        texts = [_BRANCHES.sub(rf"\{branch}", filled) for branch in (1, 2)]
        if not any(re.search(r"\{[{%]", each) for each in texts):
            return texts
        branches = list(_BRANCHES.finditer(code))
        only_adds = all(not each[2] and "not" not in each[0].partition("%}")[0] for each in branches)
        if not only_adds or len(branches) != code.count("is_incremental") or _IS_INCREMENTAL in macros:
            raise UnresolvedError("its compiled SQL shows only one side of is_incremental()")
        if not reads_itself:
            raise UnresolvedError(
                "its compiled SQL is for a first run; run `dbt compile` once its table exists"
            )
        return []

    def _relation_meant(self, key: str, found: re.Match[str]) -> str:
        """The SQL for `{{ this }}`, a `ref` or a `source`, or else the text as it is."""
        ending = "." + ".".join(re.findall(r"[\w-]+", found[2] or ""))
        parents = (x for x in self._nodes[key].depends_on.nodes if x.endswith(ending) and x in self._nodes)
        meant = (
            [x for x in parents if (x in self._manifest.sources) == (found[1] == "source")]
            if found[1]
            else [key]
        )
        if len(meant) != 1:
            return found[0]
        return ".".join(
            exp.to_identifier(x, quoted=True).sql(self._dialect) for x in self._tables[meant[0]] if x
        )

    def _parsed(self, text: str) -> exp.Expr:
        try:
            trees = [x for x in self._dialect.parse(text) if x and not isinstance(x, exp.Semicolon)]
        except sqlglot.errors.SqlglotError as error:
            # Its message quotes the SQL, which may hold the value of a variable.
            line = next((each.get("line") for each in getattr(error, "errors", ())), None)
            raise UnresolvedError(f"its SQL cannot be parsed{f' at line {line}' if line else ''}") from None
        if len(trees) != 1:
            raise UnresolvedError("its SQL is not one query")
        return normalize_identifiers(trees[0], dialect=self._dialect)

    def _folded(self, name: str) -> str:
        return self._dialect.normalize_identifier(exp.to_identifier(name)).name

    def _table(self, key: str, node: Node) -> Table:
        if not (node.is_stored or node.resource_type == "source"):
            return Table("", "", key)
        if not node.relation_name:
            return Table(
                node.database or "", node.schema_name or "", node.identifier or node.alias or node.name
            )
        try:
            found = normalize_identifiers(
                exp.to_table(node.relation_name, dialect=self._dialect), self._dialect
            )
        except sqlglot.errors.SqlglotError:
            raise SourceError(f"the relation_name of {key} is no name of a table") from None
        return Table(found.catalog, found.db, found.name)

    def _shape(self, table: Table) -> Shape:
        key = self._builders.get(table)
        if key and key not in self.needs and self._nodes[key].is_query:
            self._follow(key)
        return self._shapes.get(table, Shape.of(table))

    def _shape_of(self, node: exp.Table) -> Shape:
        table = Table(node.catalog, node.db, node.name)
        if node.db and not node.catalog:
            alike = {each for each in self._tables.values() if each[1:] == table[1:]}
            table = alike.pop() if len(alike) == 1 else table
        return self._shape(table)
