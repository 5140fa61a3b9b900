"""The `volume` Connection type."""

from pydantic import Field

from headrace.api.model import ObjectName
from headrace.plugin.config import ConnectionConfig


class Volume(ConnectionConfig):
    """A PersistentVolumeClaim in a cluster, and `volumes/<claimName>` beside the manifests outside one."""

    claim_name: ObjectName = Field(description="The PersistentVolumeClaim.")

    def address(self) -> str:
        return f"volume://{self.claim_name}"
