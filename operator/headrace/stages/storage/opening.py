"""The Storage that a Connection stands for."""

from headrace.api.errors import StageError
from headrace.plugin.context import Mounts, OpenConnection
from headrace.stages.storage.interface import Storage
from headrace.stages.storage.volume import Volume


def open_storage(connection: OpenConnection | None, mounts: Mounts) -> Storage:
    from headrace.stages.storage.disk import Disk
    from headrace.stages.storage.s3.config import S3

    if connection is None:
        return Disk(mounts.workdir, confined=False)
    if isinstance(connection.config, Volume):
        return Disk(mounts.volumes / connection.config.claim_name, confined=True)
    if isinstance(connection.config, S3):
        return connection.config.open(connection)
    raise StageError(f"Connection '{connection.name}' holds no files; use the type volume or s3")
