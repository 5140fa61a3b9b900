"""What is installed beside Headrace: plugins and drivers. Each is imported only when it is asked for."""

from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from headrace.api.errors import StageError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

STAGES, CONNECTIONS, FUNCTIONS = "headrace.stages", "headrace.connections", "headrace.functions"


class BrokenPluginError(StageError):
    def __init__(self, group: str, name: str, problem: str) -> None:
        packages = " and ".join(
            sorted(each.dist.name if each.dist else each.module for each in offered(group)[name])
        )
        super().__init__(f"the plugin '{name}' of {packages} {problem}", reason="BrokenPlugin")


@cache
def offered(group: str) -> Mapping[str, list["EntryPoint"]]:
    from importlib.metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=group):
        found.setdefault(entry.name, []).append(entry)
    return found


def load(group: str, name: str) -> object:
    first, *others = offered(group)[name]
    if any(other.value != first.value for other in others):
        raise BrokenPluginError(group, name, "is offered twice; uninstall one of them")
    try:
        return first.load()
    except (Exception, SystemExit) as error:
        raise BrokenPluginError(group, name, f"cannot be loaded: {type(error).__name__}: {error}") from None


def require_driver(module: str, extra: str) -> None:
    if find_spec(module) is None:
        message = f"the driver {module} is not installed; run: pip install 'headrace[{extra}]'"
        raise StageError(message, reason="DriverMissing")
