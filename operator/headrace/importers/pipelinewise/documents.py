"""Reads one file of a project. What must not be written out is kept apart from plain values."""

import hashlib
import hmac
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import count

import yaml
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from headrace.api.model import Json
from headrace.importers.draft import SourceError
from headrace.importers.files import File
from headrace.importers.pipelinewise import templates

_MOST_VALUES = 500_000
_VAULT_HEADER = "$ANSIBLE_VAULT;"
_ROUNDS = 10_000


@dataclass(frozen=True)
class Keys:
    """What the user has given to open the files with."""

    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    vault_password: bytes | None = field(default=None, repr=False)
    # Options whose vault values may stand in manifests.
    revealed: Collection[str] = ()


@dataclass(frozen=True)
class Withheld:
    """A value from variables, or else from the vault."""

    variables: tuple[str, ...] = ()
    value: str | None = field(default=None, repr=False)
    is_composed: bool = False

    @property
    def origin(self) -> str:
        if not self.variables:
            return "the vault, or give --vault-password-file"
        return f"{'the text with ' * self.is_composed}the variable {' and '.join(self.variables)}"

    def __str__(self) -> str:
        return " ".join(f"{{{{ env_var['{name}'] }}}}" for name in self.variables) or "!vault"


@dataclass(frozen=True)
class _Sealed:
    text: str
    line: int


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_constructor("!vault", lambda _, node: _Sealed(str(node.value), node.start_mark.line + 1))
_Loader.add_constructor("!unsafe", lambda _, node: str(node.value))


def load(file: File, keys: Keys, hidden: set[str]) -> Json:
    """Each decrypted value is added to `hidden`. Raises SourceError."""
    text = file.text()
    if text.lstrip().startswith(_VAULT_HEADER):
        if keys.vault_password is None:
            raise SourceError("it is encrypted; give --vault-password-file")
        text = File(file.name, _decrypt(text, keys.vault_password)).text()
    text = templates.render(text, keys.variables)
    try:
        return _Opener(keys, hidden).plain(yaml.load(text, _Loader), "")
    except SourceError:
        raise
    except yaml.MarkedYAMLError as error:
        # What it quotes may be part of a password.
        problem = re.sub(r"""\s*(['"]).*\1""", "", error.problem or "")
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SourceError(f"line {line} is not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        raise SourceError("its YAML is nested too deeply, or holds an impossible value") from None


class _Opener:
    def __init__(self, keys: Keys, hidden: set[str]) -> None:
        self._keys, self._hidden, self._seen = keys, hidden, count()

    def plain(self, value: Json, option: str) -> Json:
        if next(self._seen) > _MOST_VALUES:
            raise SourceError(f"it has over {_MOST_VALUES:,} values")
        if isinstance(value, dict):
            return {_key(key): self.plain(item, str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple | set):
            return [self.plain(item, option) for item in value]
        if isinstance(value, _Sealed):
            return self._opened(value, option)
        if isinstance(value, str) and (names := templates.REFERENCE.findall(value)):
            return Withheld(tuple(names), is_composed=not templates.REFERENCE.fullmatch(value))
        if isinstance(value, str | bytes):
            return value.encode().decode() if isinstance(value, str) else value.decode()
        return value.isoformat() if isinstance(value, date) else value

    def _opened(self, sealed: _Sealed, option: str) -> Json:
        if self._keys.vault_password is None:
            return Withheld()
        try:
            value = _decrypt(sealed.text, self._keys.vault_password).decode()
        except SourceError as error:
            raise SourceError(f"line {sealed.line}: {error}") from None
        if option in self._keys.revealed:
            return value
        self._hidden.add(value)
        return Withheld(value=value)


def _key(key: Json) -> str:
    if names := templates.REFERENCE.findall(str(key)):
        raise SourceError(f"a key is made of the variable {names[0]}; give --var {names[0]}=VALUE")
    return str(key)


def _decrypt(text: str, password: bytes) -> bytes:
    """Opens a text of Ansible Vault. Raises SourceError."""
    header, *body = text.split() or [""]
    if header.split(";")[:3] not in ([_VAULT_HEADER[:-1], version, "AES256"] for version in ("1.1", "1.2")):
        raise SourceError("it is not Ansible Vault 1.1 or 1.2 with AES256")
    try:
        salt, signature, sealed = map(bytes.fromhex, bytes.fromhex("".join(body)).decode().split())
    except ValueError:
        raise SourceError("the vault text is damaged") from None
    keys = hashlib.pbkdf2_hmac("sha256", password, salt, _ROUNDS, 80)
    if not hmac.compare_digest(hmac.digest(keys[32:64], sealed, "sha256"), signature):
        raise SourceError("the vault password is wrong, or the text was changed")
    padded = Cipher(algorithms.AES(keys[:32]), modes.CTR(keys[64:])).decryptor().update(sealed)
    unpadder = PKCS7(128).unpadder()
    try:
        return unpadder.update(padded) + unpadder.finalize()
    except ValueError:
        raise SourceError("the vault text is damaged") from None
