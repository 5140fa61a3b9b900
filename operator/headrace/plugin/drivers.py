"""Drivers are extras, so a stage says which one it lacks before it imports any."""

from importlib.util import find_spec

from headrace.api.errors import StageError


def require_driver(module: str, extra: str) -> None:
    if find_spec(module) is None:
        message = f"the driver {module} is not installed; run: pip install 'headrace[{extra}]'"
        raise StageError(message, reason="DriverMissing")
