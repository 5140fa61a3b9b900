"""Keeps the latest of a chain of refresh tokens with the Job, encrypted.

The chain starts at the token in the Secret, and the key is derived from that token. So only whoever can read
the Secret can read the chain, and a new token in the Secret starts a new one.

An engine marks the chain before it spends a token. That proves that it can store the next one, and makes the
Job's other engines wait for the result. A mark that stays tells of a renewal that was cut off.
"""

import base64
import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from headrace.api.checkpoint import Renewal, StoredCredential
from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.context import CredentialStore

_SALT_BYTES, _NONCE_BYTES = 16, 12
# The one before stays, as engines see a changed Secret at different moments, and a change may be undone.
_CHAINS_KEPT = 2
_LOOK_SECONDS = 0.1
# The engine before this one has been stopped or fenced, and at most has an answer left to store.
_WAIT_FOR_PREDECESSOR = 3.0
_LONGEST_ACCESS_TOKEN = 4096


@dataclass(frozen=True)
class Link:
    refresh_token: str = field(repr=False)
    # The access token that came with it, for the Job's other engines.
    access: Json = field(default=None, repr=False)
    was_cut_off: bool = False


class Chain:
    def __init__(self, store: CredentialStore, secret: str, first_token: str) -> None:
        """`secret` is where the first token is, as NAME/KEY."""
        self._store = store
        self._secret = secret
        self._first = first_token
        self._mark = Renewal(instance=store.instance, epoch=store.epoch, id=os.urandom(4).hex())

    def take(self, serves: Callable[[Json], bool], patience: float, closing: threading.Event) -> Link:
        """The latest link. Unless its access token `serves`, it is now this engine's to spend."""
        watched, since = None, 0.0
        while not closing.is_set():
            stored = self._store.load()
            entry, link = self._find(stored)
            if link.access and serves(link.access):
                return link
            if other := entry and entry.renewal != self._mark and entry.renewal:
                watched, since = other, since if other == watched else time.monotonic()
                is_predecessor = other.instance == self._mark.instance and other.epoch < self._mark.epoch
                if time.monotonic() - since < (_WAIT_FOR_PREDECESSOR if is_predecessor else patience):
                    closing.wait(_LOOK_SECONDS)
                    continue
            link = Link(link.refresh_token, None, link.was_cut_off or bool(other))
            if self._store.swap(stored, self._with(stored, link, self._mark), needs_grant=True):
                return link
        raise StageError("the engine is stopping", retryable=True)

    def require_mark(self) -> None:
        """Another engine takes over from one that has waited for long."""
        entry, _ = self._find(self._store.load())
        if entry is None or entry.renewal != self._mark:
            message = "another engine of the Job has taken over the renewal of the refresh token"
            raise StageError(message, reason="ServiceUnavailable", retryable=True)

    def put(self, link: Link, spent: str) -> None:
        """Ends the renewal. It is stored even by an engine that has been fenced meanwhile."""
        if len(json.dumps(link.access)) > _LONGEST_ACCESS_TOKEN:
            link = Link(link.refresh_token)
        while True:
            stored = self._store.load()
            entry, latest = self._find(stored)
            is_taken_over = entry is None or entry.renewal != self._mark
            if is_taken_over and (link.refresh_token == spent or latest.refresh_token != spent):
                return
            if self._store.swap(stored, self._with(stored, link, None), needs_grant=False):
                return

    def _find(self, stored: Sequence[StoredCredential]) -> tuple[StoredCredential | None, Link]:
        """By trying the key, so that the Secret may be renamed."""
        for entry in stored:
            with suppress(InvalidTag, ValueError):
                return entry, Link(*json.loads(_decrypt(self._first, entry.encrypted)))
        return None, Link(self._first)

    def _with(
        self, stored: Sequence[StoredCredential], link: Link, mark: Renewal | None
    ) -> list[StoredCredential]:
        text = json.dumps([link.refresh_token, link.access, link.was_cut_off])
        new = StoredCredential(secret=self._secret, encrypted=_encrypt(self._first, text), renewal=mark)
        old, _ = self._find(stored)
        others = [each for each in stored if each is not old]
        outdated = [each for each in others if each.secret == self._secret][_CHAINS_KEPT - 1 :]
        return [new, *(each for each in others if each not in outdated)]


def _cipher(secret: str, salt: bytes) -> AESGCM:
    return AESGCM(HKDF(SHA256(), 32, salt, b"headrace refresh token").derive(secret.encode()))


def _encrypt(secret: str, text: str) -> str:
    salt, nonce = os.urandom(_SALT_BYTES), os.urandom(_NONCE_BYTES)
    return base64.b64encode(salt + nonce + _cipher(secret, salt).encrypt(nonce, text.encode(), None)).decode()


def _decrypt(secret: str, encrypted: str) -> bytes:
    content = base64.b64decode(encrypted)
    salt, rest = content[:_SALT_BYTES], content[_SALT_BYTES:]
    return _cipher(secret, salt).decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], None)
