"""The commit that makes staged files visible, and removes those that they replace.

A file that is neither staged nor published has either been taken by a consumer, or been lost. A receipt
tells which: it is written once all files are seen to be there, and stays while the commit may be repeated.
"""

import json
from dataclasses import dataclass

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.destination import OUTPUT_LOST
from headrace.stages.connectors.files.write.names import Names
from headrace.stages.storage import paths
from headrace.stages.storage.interface import Storage

STAGED, RECEIPT = "staged", "receipt"
# A commit that names more files than this is kept in a file, as a Checkpoint is small.
_MOST_INLINE = 100


@dataclass(frozen=True)
class Commit:
    """Paths are relative to the folder."""

    storage: Storage
    folder: str
    # Each staged name, and the path that it is published as.
    publish: list[tuple[str, str]]
    # Each file to remove, and its version if someone might use its name again.
    remove: list[tuple[str, str | None]]
    # Empty where no later engine could repeat the commit. None if release 0.1.0 prepared it.
    receipt: str | None

    def describe(self, names: Names) -> Json:
        if not all(self._exists(staged) for staged, _ in self.publish):
            message = f"{self._loss()}. Nothing of it is published, and the next try writes it again"
            raise StageError(message, reason=OUTPUT_LOST, retryable=True)
        brief = {"folder": self.folder, "receipt": self.receipt}
        whole = {"publish": [*map(list, self.publish)], "remove": [*map(list, self.remove)]}
        if len(self.publish) + len(self.remove) <= _MOST_INLINE:
            return brief | whole
        listing = names.hidden(STAGED)
        upload = self.storage.create(self._path(listing))
        upload.write(json.dumps(whole).encode())
        upload.finish()
        return brief | {"listing": listing, "last": [name for _, name in self.publish[-1:]]}

    def apply(self) -> None:
        if not self._has_receipt():
            waiting = {name for staged, name in self.publish if self._exists(staged)}
            if not all(name in waiting or self._exists(name) for _, name in self.publish):
                self._require_done()
            elif waiting and self.receipt:
                self.storage.write(self._path(self.receipt), b"")
        # New files come first, so that a reader never finds the data missing.
        for staged, name in self.publish:
            if not self.storage.publish(self._path(staged), self._path(name)):
                self._require_done()
        for name, version in self.remove:
            if version is None or self._exists(name, version):
                self.storage.delete(self._path(name))
            while name := name.rpartition("/")[0]:
                self.storage.prune(self._path(name))

    def _require_done(self) -> None:
        """A file is missing, which is right only if it was published before."""
        # Old files go last, so a commit that has left none of them was finished.
        is_done = (
            not any(self._exists(*each) for each in self.remove) if self.remove else self.receipt is None
        )
        if not (is_done or self._has_receipt()):
            message = (
                f"{self._loss()}, after the offsets had moved. No old file is removed. "
                "To read the input again, change the Job's resetToken"
            )
            raise StageError(message, reason=OUTPUT_LOST, retryable=True)

    def _loss(self) -> str:
        return f"something removed output that was staged in '{self.folder or '.'}' as .headrace-*"

    def _has_receipt(self) -> bool:
        return bool(self.receipt and self._exists(self.receipt))

    def _exists(self, name: str, version: str | None = None) -> bool:
        file = self.storage.stat(self._path(name))
        return file is not None and version in (None, file.version)

    def _path(self, name: str) -> str:
        return paths.join(self.folder, name)


def commit(storage: Storage, described: Json) -> None:
    _read(storage, described).apply()
    if "listing" in described:
        storage.delete(paths.join(described["folder"], described["listing"]))


def published(storage: Storage, described: Json) -> list[str]:
    publish = _read(storage, described).publish
    return [
        paths.join(described["folder"], name)
        for staged, name in publish
        if staged != described.get("listing")
    ]


def _read(storage: Storage, described: Json) -> Commit:
    folder, whole = described["folder"], described
    if listing := described.get("listing"):
        try:
            whole = json.loads(storage.read(paths.join(folder, listing)))
        except FileNotFoundError:
            # It is removed last. All that is left to do is to see that the last file was published.
            whole = {"publish": [(listing, name) for name in described.get("last", ())], "remove": []}
    return Commit(storage, folder, whole["publish"], whole["remove"], described.get("receipt"))
