"""Runs inline code, to get at what it defines. Only an engine gets here."""

import linecache
import sys
from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

from headrace.api.errors import StageError
from headrace.plugin.code.faults import INLINE
from headrace.plugin.code.roles import ROLES, Code
from headrace.stages.python.outline import defined_in


def load(code: str, stage: str, given: Mapping[str, Any]) -> type[Code[Any]]:
    file, module = f"{INLINE} of {stage}>", ModuleType(f"_headrace_code_{stage}")
    # A command's own result is on stdout.
    vars(module).update(
        {role.__name__: role for role in ROLES},
        **given,
        StageError=StageError,
        print=partial(print, file=sys.stderr),
    )
    # Tracebacks look for the lines here, and dataclasses and pickle for the module.
    linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
    sys.modules[module.__name__] = module
    exec(compile(code, file, "exec", dont_inherit=True), vars(module))
    class_name, outline = defined_in(code)
    if class_name:
        found: type[Code[Any]] = getattr(module, class_name)
        return found
    hooks = {
        name: staticmethod(getattr(module, name)) for name in outline.methods if hasattr(outline.role, name)
    }
    return type("Functions", (outline.role,), hooks)
