"""The `generic` Connection type."""

from pydantic import ConfigDict

from headrace.plugin.config import ConnectionConfig


class Generic(ConnectionConfig):
    """Any options and secrets, for keys and credentials that belong to no other type."""

    model_config = ConfigDict(extra="allow")
    secret_options = None

    def address(self) -> str:
        return "generic://"
