"""Which columns of which tables a query needs, without knowing what columns those tables have.

A database refuses a query if any name in it is missing, even in a CTE whose result is never used. So each
name counts where it is written. Only a `*` hands the question on, to whoever reads its result.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp


class Table(NamedTuple):
    database: str
    schema: str
    name: str


@dataclass(frozen=True)
class Shape:
    """The columns of a relation."""

    # Those that a query has named. To read one needs nothing more.
    names: frozenset[str] = frozenset()
    # The tables whose columns pass through a `*`, each with those that are left out.
    passing: frozenset[tuple[Table, frozenset[str]]] = frozenset()

    @classmethod
    def of(cls, table: Table) -> "Shape":
        return cls(passing=frozenset({(table, frozenset())}))

    @classmethod
    def beside(cls, shapes: Iterable["Shape"]) -> "Shape":
        parts = list(shapes)
        return cls(
            frozenset(n for x in parts for n in x.names), frozenset(t for x in parts for t in x.passing)
        )

    @property
    def tables(self) -> set[Table]:
        return {table for table, _ in self.passing}

    def homes(self, name: str) -> set[Table]:
        """The tables from which the column may come."""
        return set() if name in self.names else {table for table, gone in self.passing if name not in gone}


class UnresolvedError(ValueError):
    """The message says what cannot be followed, and quotes no SQL."""


class Need(NamedTuple):
    column: str
    # One of these has it, or else one of those that only a query around this one reads.
    homes: frozenset[Table]
    outer_homes: frozenset[Table] = frozenset()

    @property
    def is_sure(self) -> bool:
        return len(self.homes | self.outer_homes) == 1


@dataclass
class Needs:
    # All that it reads from, also where it needs no column.
    tables: set[Table] = field(default_factory=set)
    columns: set[Need] = field(default_factory=set)
    # The tables of which any column may matter, and why.
    whole: dict[Table, str] = field(default_factory=dict)

    def take_whole(self, shape: Shape, reason: str) -> None:
        for table in shape.tables:
            self.whole.setdefault(table, reason)


# The relations of one FROM clause, by alias.
_Scope = dict[str, Shape]


@dataclass
class Resolver:
    """For trees whose identifiers are normalised. It adds what it finds to `needs`."""

    shape_of: Callable[[exp.Table], Shape]
    needs: Needs

    def query(self, node: exp.Expr, ctes: Mapping[str, Shape], outer: tuple[_Scope, ...] = ()) -> Shape:
        """`outer` has the scopes that a subquery can see, nearest first. Raises UnresolvedError."""
        ctes = self._with(node, ctes, outer)
        if isinstance(node, exp.Select):
            return self._select(node, ctes, outer)
        if isinstance(node, exp.SetOperation):
            left, right = (self.query(each, ctes, outer) for each in (node.left, node.right))
            self.needs.take_whole(Shape.beside([left, right]), "it has a * in a set operation")
            shape = left
        elif isinstance(node, exp.Subquery | exp.Paren):
            shape = self.query(node.this, ctes, outer)
        elif isinstance(node, exp.Values):
            self._visit(node, ctes, outer)
            return Shape()
        else:
            raise UnresolvedError("its SQL is not a query")
        if order := node.args.get("order"):
            self._visit(order, ctes, ({"": shape}, *outer))
        return shape

    def _with(
        self, node: exp.Expr, ctes: Mapping[str, Shape], outer: tuple[_Scope, ...]
    ) -> Mapping[str, Shape]:
        known = dict(ctes)
        for clause in _children(node, exp.With):
            for cte in clause.expressions:
                if clause.args.get("recursive") and isinstance(first := cte.this.unnest(), exp.SetOperation):
                    known[cte.alias] = self._renamed(self.query(first.left, known, outer), cte)
                known[cte.alias] = self._renamed(self.query(cte.this, known, outer), cte)
        return known

    def _renamed(self, shape: Shape, node: exp.Expr) -> Shape:
        if not (names := node.alias_column_names):
            return shape
        self.needs.take_whole(shape, "it names columns by their position")
        return Shape(shape.names | set(names), shape.passing)

    def _select(self, node: exp.Select, ctes: Mapping[str, Shape], outer: tuple[_Scope, ...]) -> Shape:
        scope: _Scope = {}
        for each in _children(node, (exp.From, exp.Join, exp.Lateral)):
            self._enter(each, scope, ctes, outer)
        scopes = (scope, *outer)
        parts = [self._projected(each, ctes, scopes) for each in node.expressions]
        shape, aliased = Shape.beside(parts), [each for each in node.expressions if each.alias]
        for clause in node.iter_expressions():
            if clause.arg_key == "expressions" or isinstance(
                clause, exp.From | exp.Join | exp.Lateral | exp.With
            ):
                continue
            if not isinstance(clause, exp.Order | exp.Group | exp.Distinct):
                self._visit(clause, ctes, scopes)
                continue
            keys = [x for each in clause.iter_expressions() for x in _keys(each)]
            is_group = isinstance(clause, exp.Group)
            named = {x.alias for x in aliased if not is_group or _must_be_grouped(x, keys, node)}
            if isinstance(clause, exp.Distinct) and not keys:
                self.needs.take_whole(shape, "it has DISTINCT *")
            for key in keys:
                if isinstance(key, exp.Literal):
                    self.needs.take_whole(shape, "it names columns by their position")
                elif not (isinstance(key, exp.Column) and not key.table and key.name in named):
                    self._visit(key, ctes, scopes)
        return shape

    def _enter(
        self, node: exp.Expr, scope: _Scope, ctes: Mapping[str, Shape], outer: tuple[_Scope, ...]
    ) -> None:
        """Adds a part of a FROM clause to the scope."""
        if node.args.get("pivots"):
            raise UnresolvedError("it has a PIVOT")
        if isinstance(node, exp.From):
            self._enter(node.this, scope, ctes, outer)
        elif isinstance(node, exp.Join):
            self._join(node, scope, ctes, outer)
        elif (
            isinstance(node, exp.Subquery)
            and isinstance(node.this, exp.Table | exp.Subquery)
            and not node.alias
        ):
            self._enter(node.this, scope, ctes, outer)
        else:
            shape = self._renamed(self._relation(node, scope, ctes, outer), node)
            scope[node.alias_or_name or f" {len(scope)}"] = shape
        for join in _children(node, exp.Join):
            self._enter(join, scope, ctes, outer)

    def _relation(
        self, node: exp.Expr, scope: _Scope, ctes: Mapping[str, Shape], outer: tuple[_Scope, ...]
    ) -> Shape:
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            shape = ctes[node.name] if not node.db and node.name in ctes else self.shape_of(node)
            self.needs.tables |= shape.tables
            return shape
        if isinstance(node, exp.Subquery):
            return self.query(node, ctes, outer)
        if isinstance(node, exp.Lateral) and isinstance(node.this, exp.Subquery):
            return self.query(node.this, ctes, (scope, *outer))
        # A function or VALUES. In PostgreSQL its alias is also the name of its only column.
        for each in node.iter_expressions():
            if not isinstance(each, exp.Join):
                self._visit(each, ctes, (scope, *outer))
        return Shape(frozenset({node.alias}))

    def _join(
        self, node: exp.Join, scope: _Scope, ctes: Mapping[str, Shape], outer: tuple[_Scope, ...]
    ) -> None:
        earlier = dict(scope)
        self._enter(node.this, scope, ctes, outer)
        left = Shape.beside(earlier.values())
        right = Shape.beside(shape for alias, shape in scope.items() if alias not in earlier)
        if node.method == "NATURAL":
            self.needs.take_whole(Shape.beside([left, right]), "it has a NATURAL join")
        for name in (each.name for each in node.args.get("using") or ()):
            self._need(name, left.homes(name))
            self._need(name, right.homes(name))
            scope[f" {len(scope)}"] = Shape(frozenset({name}))
        for each in node.iter_expressions():
            if each.arg_key not in ("this", "using"):
                self._visit(each, ctes, (scope, *outer))

    def _projected(self, node: exp.Expr, ctes: Mapping[str, Shape], scopes: tuple[_Scope, ...]) -> Shape:
        star = node.this if isinstance(node, exp.Column) else node
        if not isinstance(star, exp.Star):
            self._visit(node, ctes, scopes)
            return Shape(frozenset({node.output_name}))
        shape = (
            self._named(node.table, scopes)
            if isinstance(node, exp.Column)
            else Shape.beside(scopes[0].values())
        )
        changes = list(star.iter_expressions())
        gone = frozenset(each.name for each in changes if isinstance(each, exp.Column))
        for each in changes:
            self._visit(each, ctes, ({"": shape}, *scopes))
        made = {each.alias for each in changes if each.alias}
        return Shape((shape.names - gone) | made, frozenset((t, out | gone) for t, out in shape.passing))

    def _visit(self, root: exp.Expr, ctes: Mapping[str, Shape], scopes: tuple[_Scope, ...]) -> None:
        for node in root.walk(prune=lambda each: isinstance(each, exp.Query | exp.Column)):
            if isinstance(node, exp.Query):
                shape = self.query(node, ctes, scopes)
                if not isinstance(node.parent, exp.Exists):
                    self.needs.take_whole(shape, "it has a * in a subquery that gives values")
            elif isinstance(node, exp.Column):
                self._column(node, scopes)
            elif isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count) and scopes:
                self.needs.take_whole(Shape.beside(scopes[0].values()), "it uses a whole row")

    def _column(self, node: exp.Column, scopes: tuple[_Scope, ...]) -> None:
        name = node.name
        if node.table:
            shape = self._named(node.table, scopes)
            if node.is_star:
                self.needs.take_whole(shape, "it uses a whole row")
            else:
                self._need(name, shape.homes(name))
            return
        homes, outer_homes = set[Table](), set[Table]()
        for scope in scopes:
            shape = Shape.beside(scope.values())
            (outer_homes if homes else homes).update(shape.homes(name))
            if name in shape.names:
                break
            if name in scope and scope[name].passing:
                self.needs.take_whole(shape, f"'{name}' may be a whole row")
                return
            if homes and _is_only_result(node):
                break
        self._need(name, homes, outer_homes)

    def _named(self, alias: str, scopes: tuple[_Scope, ...]) -> Shape:
        for scope in scopes:
            if alias in scope:
                return scope[alias]
        raise UnresolvedError(f"no relation in it is called '{alias}'")

    def _need(self, name: str, homes: set[Table], outer_homes: Iterable[Table] = ()) -> None:
        if homes:
            self.needs.columns.add(Need(name, frozenset(homes), frozenset(outer_homes)))


def _children(node: exp.Expr, kinds: type[exp.Expr] | tuple[type[exp.Expr], ...]) -> list[exp.Expr]:
    found = [each for each in node.iter_expressions() if isinstance(each, kinds)]
    return sorted(found, key=lambda each: not isinstance(each, exp.From))


def _keys(node: exp.Expr) -> Iterator[exp.Expr]:
    """Of ORDER BY, GROUP BY or DISTINCT ON, where a bare name may be that of a result."""
    if isinstance(node, exp.Ordered | exp.Tuple | exp.Rollup | exp.Cube | exp.GroupingSets | exp.Paren):
        yield from (key for each in node.iter_expressions() for key in _keys(each))
    else:
        yield node


def _must_be_grouped(result: exp.Expr, keys: list[exp.Expr], select: exp.Select) -> bool:
    """GROUP BY prefers a table's column to a result of that name, unless the query would then be invalid."""
    if result.find(exp.AggFunc, exp.Query):
        return False
    others = [key for key in keys if not (isinstance(key, exp.Column) and key.name == result.alias)]
    meant = {key.name for key in others}
    others += [x for n, x in enumerate(select.expressions, 1) if {str(n), x.alias} & (meant - {""})]
    grouped = {result.alias} | {column.name for each in others for column in each.find_all(exp.Column)}
    return any(column.name not in grouped for column in result.find_all(exp.Column))


def _is_only_result(column: exp.Column) -> bool:
    """As in `SELECT max(day) FROM t`, which would make no sense with a column of the query around it."""
    node: exp.Expr = column
    while isinstance(node.parent, exp.Alias | exp.AggFunc | exp.Coalesce | exp.Cast):
        node = node.parent
    is_result = isinstance(node.parent, exp.Select) and node.parent.expressions == [node]
    return is_result and len(list(node.find_all(exp.Column))) == 1
