"""What inline code defines, learnt from its syntax. Nothing here runs it."""

import ast
import warnings
from functools import lru_cache
from inspect import signature
from typing import NamedTuple

from headrace.plugin.code.config import Outline
from headrace.plugin.code.roles import ROLES

_ROLES = {role.__name__: role for role in ROLES}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Defined(NamedTuple):
    # None if its hooks are plain functions.
    class_name: str | None
    outline: Outline


@lru_cache(maxsize=256)
def defined_in(code: str) -> Defined:
    """Raises ValueError if it is not code for a stage."""
    body = _parsed(code).body
    classes = [(node, role) for node in body if isinstance(node, ast.ClassDef) for role in _roles_of(node)]
    if len(classes) > 1:
        raise ValueError(
            f"it has several classes for the stage: {', '.join(each.name for each, _ in classes)}"
        )
    functions = {
        each.name: each for each in (classes[0][0].body if classes else body) if isinstance(each, _Function)
    }
    complete = [role for role in ROLES if role.__abstractmethods__ <= functions.keys()]
    begun = [role for role in ROLES if (role.__abstractmethods__ - {"group_by"}) & functions.keys()]
    roles = [_ROLES[role] for _, role in classes] or complete or begun
    if len(roles) != 1:
        raise ValueError(
            "define exactly one of transform(record, emit), transform_batch(batch, emit), aggregate, result "
            f"and merge, or a class that derives from one of {', '.join(_ROLES)}"
        )
    (role,) = roles
    if missing := sorted(role.__abstractmethods__ - functions.keys()):
        raise ValueError(f"as the code of the class {role.__name__}, it must define {' and '.join(missing)}")
    if ("snapshot" in functions) != ("restore" in functions) and hasattr(role, "snapshot"):
        raise ValueError("define both snapshot and restore, or neither")
    for name, function in functions.items():
        if not name.startswith("_") and hasattr(role, name):
            _check_hook(function, list(signature(getattr(role, name)).parameters)[0 if classes else 1 :])
    hooks = (functions[name] for name in ("transform", "group_by") if name in role.__abstractmethods__)
    asks_for = frozenset(name for each in hooks for name in _asked_for(each, 1 if classes else 0))
    return Defined(classes[0][0].name if classes else None, Outline(role, frozenset(functions), asks_for))


def _asked_for(hook: _Function, place: int) -> set[str]:
    """The names in `record["name"]` and `record.get("name")`, but for those that it sets or tests for."""
    arguments = [each.arg for each in hook.args.posonlyargs + hook.args.args]
    record = arguments[place] if place < len(arguments) else None
    asked, excused = set[str](), set[str]()
    for node in ast.walk(hook):
        match node:
            case ast.Name(id=owner, ctx=ast.Store()) | ast.Attribute(ast.Name(id=owner), "update"):
                if owner == record:
                    return set()
            case ast.Subscript(ast.Name(id=owner), ast.Constant(str(name)), ast.Load()) | ast.Call(
                ast.Attribute(ast.Name(id=owner), "get"), [ast.Constant(str(name)), *_]
            ):
                asked.update([name] if owner == record else ())
            case (
                ast.Subscript(_, ast.Constant(str(name)), ast.Store())
                | ast.Call(ast.Attribute(_, "setdefault"), [ast.Constant(str(name)), *_])
                | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()])
            ):
                excused.add(name)
    return asked - excused


def _check_hook(function: _Function, wanted: list[str]) -> None:
    at, taken = f"line {function.lineno}: {function.name}", function.args
    if isinstance(function, ast.AsyncFunctionDef):
        raise ValueError(f"{at} cannot be async")
    most = len(taken.posonlyargs + taken.args)
    fits = most - len(taken.defaults) <= len(wanted) <= most
    if not (fits or taken.vararg or function.decorator_list):
        raise ValueError(f"{at} must take the arguments ({', '.join(wanted)})")


def _parsed(code: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
            # Some mistakes, such as a return outside a function, only the compiler finds.
            compile(tree, "<code>", "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno or 1}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None
    return tree


def _roles_of(node: ast.ClassDef) -> list[str]:
    bases = (base.value if isinstance(base, ast.Subscript) else base for base in node.bases)
    names = (getattr(base, "id", None) or getattr(base, "attr", None) for base in bases)
    return [name for name in names if name in _ROLES]
