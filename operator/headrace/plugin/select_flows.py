"""The column lineage of a whole SELECT, for a stage type's `input_flows`.

The tables' columns are not known, so a bare name may come from any table in reach, and `*` stays open.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import Scope, traverse_scope

from headrace import sql
from headrace.sql.expressions import InvalidSqlError, Node, parse, render_select
from headrace.sql.flow import ColumnFlow
from headrace.sql.queries.query import INPUT, Query
from headrace.sql.queries.syntax import RESERVED, relation, rewritten
from headrace.sql.queries.windows import END, START
from headrace.sql.relational import input_name
from headrace.sql.requirements import Kind, Requirement
from headrace.sql.times import TIME

_DIALECT = "duckdb"
# Each of these names columns by what only the data can tell.
_UNTRACEABLE = (exp.Columns, exp.Pivot, exp.PositionalColumn)

_ORDERING = (exp.Ordered, exp.Min, exp.Max, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)
# Each inner query may double the length of a formula.
_LONGEST_INLINED = 500


class _UntraceableError(Exception):
    pass


@dataclass(frozen=True)
class _Value:
    # The input columns that it is made from, each as (lane, name).
    sources: frozenset[tuple[str, str]] = frozenset()
    is_copy: bool = False
    # Its SQL, if that can be said in terms of one input.
    formula: str | None = None
    # Those of its sources that it takes only if the input has them, since an alias has their name too.
    shadowed: frozenset[tuple[str, str]] = frozenset()
    # In a UNION, what each branch puts there.
    branches: tuple["_Value", ...] = ()

    def formula_in(self, lane: str) -> str | None:
        """In a UNION, the one that all branches which read this input agree on."""
        own = {x.formula_in(lane) for x in self.branches if any(each == lane for each, _ in x.sources)}
        return own.pop() if len(own) == 1 else self.formula


@dataclass
class _Relation:
    named: dict[str, _Value] = field(default_factory=dict)
    # The lanes whose other columns pass through, each with the names that do not.
    stars: dict[str, frozenset[str]] = field(default_factory=dict)

    def find(self, name: str) -> _Value | None:
        sources = frozenset((lane, name) for lane, left_out in self.stars.items() if name not in left_out)
        return self.named.get(name) or (_Value(sources, is_copy=True) if sources else None)

    def add(self, name: str, value: _Value) -> None:
        """A second column of one name does not replace the first. DuckDB numbers it."""
        numbered = (f"{name}_{number}" if number else name for number in count())
        self.named[next(each for each in numbered if each not in self.named)] = value


def select_flows(query: str, tables: Mapping[str, str]) -> dict[str, ColumnFlow] | None:
    """`tables` gives the lane that each table name stands for. None if the columns cannot be known."""
    tracer = _Tracer({name.lower(): lane for name, lane in tables.items()})
    try:
        tree = normalize_identifiers(sqlglot.parse_one(query, dialect=_DIALECT), dialect=_DIALECT)
        scopes = traverse_scope(tree)
        if (
            not scopes
            or tree.find(*_UNTRACEABLE)
            or any(j.method == "NATURAL" for j in tree.find_all(exp.Join))
        ):
            return None
        # The innermost come first, and the whole query last.
        result = [tracer.relation(scope) for scope in scopes][-1]
    except (sqlglot.errors.SqlglotError, _UntraceableError, RecursionError):
        return None
    # As in `SELECT *, sha256(email) AS email`, where both come out, and their order decides the names.
    if tracer.introduced & tracer.used & tracer.qualified:
        return None
    return {
        lane: tracer.flow(lane, result, is_first=index == 0) for index, lane in enumerate(tables.values())
    }


@lru_cache(maxsize=1024)
def query_flows(text: str, lanes: tuple[str, ...]) -> Mapping[str, ColumnFlow] | None:
    """For the query of a stage, whose tables are its inputs and may stand in a window function."""

    def table(node: Node) -> Node | None:
        if node["type"] != INPUT:
            return None
        name, window = sql.identifier(RESERVED + node["input"]), node["window"]
        if not window:
            return relation(name, "")
        bound = f"greatest({', '.join([TIME, *map(sql.identifier, window.keys)])})"
        return relation(f"(SELECT *, {bound} AS {START}, {bound} AS {END} FROM {name})", "")

    query = render_select(rewritten(Query.of(text).tree, table))
    return select_flows(query, {RESERVED + input_name(lane): lane for lane in lanes})


@lru_cache(maxsize=1024)
def names_in_query(text: str) -> frozenset[str] | None:
    """Each name in it, in lower case. None if it also takes columns without naming them."""
    try:
        tree = sqlglot.parse_one(text, dialect=_DIALECT)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    rows = {each.name.lower() for each in tree.find_all(exp.Table, exp.TableAlias)}
    if (
        tree.find(*_UNTRACEABLE)
        or any(not isinstance(each.parent, exp.Count) for each in tree.find_all(exp.Star))
        or any(each.method == "NATURAL" for each in tree.find_all(exp.Join))
        or any(each.name.lower() in rows for each in tree.find_all(exp.Column) if not each.table)
    ):
        return None
    return frozenset(each.name.lower() for each in tree.find_all(exp.Identifier))


@lru_cache(maxsize=1024)
def stacks_inputs(text: str) -> bool:
    """Whether it has a UNION or the like, so that one column may hold the values of several inputs."""
    try:
        return sqlglot.parse_one(text, dialect=_DIALECT).find(exp.SetOperation) is not None
    except (sqlglot.errors.SqlglotError, RecursionError):
        return True


@lru_cache(maxsize=1024)
def unique_fields(text: str) -> frozenset[str] | None:
    """The output fields that tell its rows apart, if it groups by them or is DISTINCT. In lower case."""
    try:
        select = normalize_identifiers(sqlglot.parse_one(text, dialect=_DIALECT), dialect=_DIALECT)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    if not isinstance(select, exp.Select) or select.is_star or not all(select.named_selects):
        return None
    items, group, distinct = select.selects, select.args.get("group"), select.args.get("distinct")
    if group and group.args.get("all"):
        return frozenset(each.output_name for each in items if not each.find(exp.AggFunc))
    if group and group.expressions:
        names = {each.unalias().sql(): each.output_name for each in items}
        names |= {x: each.output_name for n, each in enumerate(items, 1) for x in (str(n), each.output_name)}
        keys = [each.sql() for each in group.expressions]
        return frozenset(names[each] for each in keys) if names.keys() >= set(keys) else None
    return frozenset(select.named_selects) if distinct and not distinct.args.get("on") else None


@dataclass
class _Tracer:
    lanes: Mapping[str, str]
    used: set[tuple[str, str]] = field(default_factory=set)
    evaluated: list[_Value] = field(default_factory=list)
    # The used columns of which the query leaves no doubt which input has them.
    qualified: set[tuple[str, str]] = field(default_factory=set)
    # Each with its lane, where no formula says what the query needs of a column.
    required: dict[tuple[str, Requirement], None] = field(default_factory=dict)
    # The columns that an input must not have, since the query gives their names to something else.
    introduced: set[tuple[str, str]] = field(default_factory=set)
    # The lanes whose columns are compared or lined up without being named.
    compared: set[str] = field(default_factory=set)
    # By the identity of a scope's syntax node. None while it is being worked out.
    _relations: dict[int, _Relation | None] = field(default_factory=dict)

    def flow(self, lane: str, result: _Relation, *, is_first: bool) -> ColumnFlow:
        def own(value: _Value) -> frozenset[str]:
            return frozenset(name for each, name in value.sources if each == lane)

        made = {
            name: each for name, each in result.named.items() if own(each) or (is_first and not each.sources)
        }
        # Beside a star, a formula would see the fields before it in place of the input's.
        is_open = lane in result.stars
        return ColumnFlow(
            assigned={name: own(each) for name, each in made.items()},
            used=own(_Value(frozenset(self.used))),
            dropped=result.stars.get(lane, frozenset()).difference(made),
            keeps_others=is_open,
            copied=frozenset(name for name, each in made.items() if each.is_copy),
            formulas=[
                (name, formula)
                for name, each in made.items()
                if (formula := each.formula_in(lane)) and not (is_open and own(each) & (made.keys() - {name}))
            ],
            conditions=[each.formula for each in self.evaluated if each.formula and own(each)],
            unqualified=own(_Value(frozenset(self.used - self.qualified))),
            requirements=tuple(each for its_lane, each in self.required if its_lane == lane),
            introduces=own(_Value(frozenset(self.introduced))),
            compares_all=lane in self.compared,
        )

    def relation(self, scope: Scope) -> _Relation:
        key = id(scope.expression)
        if key not in self._relations:
            self._relations[key] = None
            self._relations[key] = _renamed(self._of(scope), scope.outer_columns)
        if (found := self._relations[key]) is None:
            raise _UntraceableError
        return found

    def _of(self, scope: Scope) -> _Relation:
        node = scope.expression
        if isinstance(node, exp.SetOperation):
            top, bottom = map(self.relation, scope.set_operation_scopes)
            by_name = bool(node.args.get("by_name"))
            is_lined_up = not by_name and top.stars != bottom.stars
            if is_lined_up or node.args.get("distinct") or not isinstance(node, exp.Union):
                self.compared.update(top.stars, bottom.stars)
            return _stacked(top, bottom, by_name=by_name)
        if not isinstance(node, exp.Select):
            raise _UntraceableError
        result = _Relation()
        parts = [self._project(projection, scope, result) for projection in node.expressions]
        for index, part in enumerate(parts):
            beside = (
                {name for other in (*parts[:index], *parts[index + 1 :]) for name in other.named}
                if part.stars
                else set()
            )
            for lane, left_out in part.stars.items():
                self.introduced |= {
                    (lane, name) for name in beside - left_out - {START, END} - part.named.keys()
                }
        for clause in _clauses(node):
            value = self._value(clause, scope, result.named)
            if isinstance(clause, exp.Column):
                self._require(value, "Type")
        if (distinct := node.args.get("distinct")) and not distinct.args.get("on"):
            self.compared.update(result.stars)
        for name in _join_keys(scope):
            keys = [found.sources for each in self._inputs(scope).values() if (found := each.find(name))]
            self.used.update(*keys)
            self.qualified.update(*keys)
        return result

    def _inputs(self, scope: Scope) -> dict[str, _Relation]:
        found = {}
        for alias, (node, source) in scope.selected_sources.items():
            if isinstance(source, Scope):
                found[alias] = self.relation(source)
            elif node.name in self.lanes and not node.alias_column_names:
                found[alias] = _Relation(stars={self.lanes[node.name]: frozenset()})
            else:
                raise _UntraceableError
        return found

    def _project(self, projection: exp.Expr, scope: Scope, result: _Relation) -> _Relation:
        """Adds what one entry of the select list gives to the result, and returns it."""
        star = projection.this if isinstance(projection, exp.Column) else projection
        if not isinstance(star, exp.Star):
            # Of a struct, it makes a column of each member.
            if isinstance(projection, exp.Explode):
                raise _UntraceableError
            name = projection.output_name or projection.sql(_DIALECT).lower()
            result.add(name, value := self._value(projection.unalias(), scope, result.named))
            return _Relation({name: value})
        inputs, table = self._inputs(scope), projection.text("table")
        if (table and table not in inputs) or star.args.get("ilike"):
            raise _UntraceableError
        changes = [*(star.args.get("replace") or ()), *(star.args.get("rename") or ())]
        left_out = {each.name for each in star.args.get("except_") or ()}
        left_out |= {each.this.name for each in star.args.get("rename") or ()}
        part, merged = _Relation(), _join_keys(scope)
        for each in [inputs[table]] if table else inputs.values():
            for name, value in each.named.items():
                if name in merged and name in part.named:
                    part.named[name] = _either([part.named[name], value])
                elif name not in left_out:
                    part.add(name, value)
            part.stars |= {lane: names | left_out for lane, names in each.stars.items()}
        part.named |= {each.alias: self._value(each.this, scope, {}) for each in changes}
        for name, value in part.named.items():
            result.add(name, value)
        result.stars |= part.stars
        return part

    def _value(self, node: exp.Expr, scope: Scope, aliases: Mapping[str, _Value]) -> _Value:
        inner = [each for each in scope.subquery_scopes if _is_within(each.expression, node)]
        columns = [each for each in node.find_all(exp.Column) if each.parent_select is scope.expression]
        parts = [self._column(each, scope, aliases) for each in columns]
        selected = [value for each in inner for value in self.relation(each).named.values()]
        sources = frozenset().union(*(each.sources for each in (*parts, *selected)))
        needed = frozenset().union(*(each.sources - each.shadowed for each in (*parts, *selected)))
        self.used |= needed
        if isinstance(node, exp.Column):
            return parts[0]
        is_direct = all(
            part.is_copy and {name for _, name in part.sources} == {each.name}
            for part, each in zip(parts, columns, strict=True)
        )
        has_one_input = len({lane for lane, _ in sources}) <= 1
        self.evaluated.append(
            _Value(
                sources, False, _plain_sql(node) if is_direct and has_one_input else None, sources - needed
            )
        )
        for column, part in () if self.evaluated[-1].formula else zip(columns, parts, strict=True):
            if not isinstance(column.parent, exp.Group):
                self._require(part, "Order" if isinstance(column.parent, _ORDERING) else "Type")
        if is_direct or inner or not has_one_input:
            return self.evaluated[-1]
        return replace(self.evaluated[-1], formula=_inlined(node, columns, parts))

    def _require(self, value: _Value, kind: Kind, *paths: str) -> None:
        for lane, name in sorted(value.sources) if value.is_copy else ():
            self.required[lane, Requirement(name, kind, paths, is_optional=True)] = None

    def _column(self, column: exp.Column, scope: Scope, aliases: Mapping[str, _Value]) -> _Value:
        first, *rest = (part.name for part in column.parts)
        reach = [self._inputs(each) for each in _outwards(scope)]
        if rest and (table := next((each[first] for each in reach if first in each), None)):
            found = [table.find(rest.pop(0))]
        elif any(first in each for each in reach) and not rest:
            # A table's name may stand for its whole row.
            raise _UntraceableError
        else:
            found = [each.find(first) for each in reach[0].values()]
        known = [each for each in found if each]
        value = _either(known)
        if alias := aliases.get(first) if len(column.parts) == len(rest) + 1 else None:
            is_there = any(first in each.named for each in reach[0].values()) or value.sources & self.used
            value = value if is_there else _shadowing(alias, value)
            if isinstance(column.find_ancestor(exp.Where, exp.Group, exp.Select), exp.Where | exp.Group):
                self.introduced |= {each for each in value.shadowed if each[1] == first}
        if len(known) == 1:
            self.qualified |= value.sources
        if not rest:
            return value
        self._require(value, "Document", "/".join(rest))
        return _Value(value.sources, shadowed=value.shadowed)


def _shadowing(alias: _Value, column: _Value) -> _Value:
    """DuckDB takes a name for an input's column if there is one, and only otherwise for an alias."""
    if not (shadowed := column.sources - alias.sources):
        return alias
    return _Value(alias.sources | shadowed, shadowed=alias.shadowed | shadowed)


def _clauses(select: exp.Select) -> Iterator[exp.Expr]:
    for name in ("where", "having", "qualify"):
        if clause := select.args.get(name):
            yield clause.this
    yield from (join.args["on"] for join in _joins(select) if join.args.get("on"))
    yield from (clause for name in ("group", "order", "distinct") if (clause := select.args.get(name)))
    yield from select.args.get("windows") or ()


def _joins(select: exp.Select) -> list[exp.Join]:
    """Those in parentheses too, which is how DuckDB prints them."""
    return [join for join in select.find_all(exp.Join) if join.parent_select is select]


def _join_keys(scope: Scope) -> list[str]:
    joins = _joins(scope.expression) if isinstance(scope.expression, exp.Select) else []
    return [each.name for join in joins for each in join.args.get("using") or ()]


def _outwards(scope: Scope) -> Iterator[Scope]:
    yield scope
    if scope.is_subquery and scope.parent:
        yield from _outwards(scope.parent)


def _is_within(inner: exp.Expr, outer: exp.Expr) -> bool:
    return any(each is inner for each in outer.walk())


def _plain_sql(node: exp.Expr) -> str | None:
    """Without table names, if it is an expression that a stage could evaluate on its own."""
    if not isinstance(node, exp.Condition):
        return None
    text = node.transform(
        lambda each: exp.Column(this=each.this) if isinstance(each, exp.Column) else each
    ).sql(_DIALECT)
    try:
        parse(text)
    except InvalidSqlError:
        return None
    return text


def _inlined(node: exp.Expr, columns: list[exp.Column], parts: list[_Value]) -> str | None:
    """In terms of the input, where an inner query has renamed or computed what it reads."""
    meanings: dict[exp.Expr, exp.Expr] = {}
    for column, part in zip(columns, parts, strict=True):
        if part.is_copy and len(part.sources) == 1:
            meanings[column] = exp.column(next(iter(part.sources))[1], quoted=True)
        elif part.formula and len(part.formula) <= _LONGEST_INLINED:
            meanings[column] = exp.paren(sqlglot.parse_one(part.formula, dialect=_DIALECT))
    if any(x not in meanings or meanings[x].find(exp.AggFunc, exp.Explode) for x in columns):
        return None
    return _plain_sql(node.transform(lambda each: meanings[each].copy() if each in meanings else each))


def _either(values: list[_Value]) -> _Value:
    if len(values) == 1:
        return values[0]
    sources = frozenset().union(*(each.sources for each in values))
    needed = frozenset().union(*(each.sources - each.shadowed for each in values))
    return _Value(sources, all(each.is_copy for each in values), shadowed=sources - needed)


def _united(branches: list[_Value]) -> _Value:
    return replace(_either(branches), branches=tuple(branches))


def _stacked(top: _Relation, bottom: _Relation, *, by_name: bool) -> _Relation:
    if by_name or (top.stars and bottom.stars):
        names = top.named | bottom.named
        named = {
            name: _united([found for each in (top, bottom) if (found := each.find(name))]) for name in names
        }
        return _Relation(named, top.stars | bottom.stars)
    if top.stars or bottom.stars or len(top.named) != len(bottom.named):
        raise _UntraceableError
    pairs = zip(top.named.items(), bottom.named.values(), strict=True)
    return _Relation({name: _united([one, other]) for (name, one), other in pairs})


def _renamed(relation: _Relation, names: list[str]) -> _Relation:
    if names and relation.stars:
        raise _UntraceableError
    keys = [*names, *list(relation.named)[len(names) :]]
    return replace(relation, named=dict(zip(keys, relation.named.values(), strict=False)))
