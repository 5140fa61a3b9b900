"""The access token of one Connection, for all stages of an engine.

There is one renewal at a time, on a thread of its own. A stage that stops waiting for it does not cancel it,
because the answer may hold the only copy of the next refresh token.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from headrace.api.errors import StageError
from headrace.api.model import Json, digest, seconds
from headrace.plugin.context import CredentialStore, OpenConnection
from headrace.plugin.probe import Check
from headrace.stages.connectors.http.config import IF_IT_STAYS, Http, Retry
from headrace.stages.connectors.http.endpoint import secret_line
from headrace.stages.connectors.http.oauth.provider import Grant, Provider, refusal
from headrace.stages.connectors.http.oauth.rotation import Chain, Link

# Where the provider names none. Not every service answers an expired token with 401.
_ASSUMED_LIFETIME = 1800.0
_LONGEST_MARGIN = 60.0
# The requests that follow a failed renewal share its failure, and do not each repeat it.
_FAILURE_SECONDS = 5.0


@dataclass(frozen=True)
class AccessToken:
    text: str = field(repr=False)
    # In seconds since 1970, since a steady clock stops while a machine sleeps.
    renew_at: float


class Tokens:
    def __init__(
        self,
        connection: OpenConnection,
        store: CredentialStore | None,
        run_id: str,
        warn: Callable[[str], None],
    ) -> None:
        config = connection.config
        assert isinstance(config, Http)
        assert config.oauth2
        self._rotates = config.spends_refresh_token()
        if self._rotates and store is None:
            raise StageError(
                f"the refresh token of the Connection '{connection.name}' may be replaced when it is used, "
                "and this run could not keep the next one. Run it as a Job, or with `headrace run --state`. "
                + IF_IT_STAYS,
                reason="RefreshTokenNotKept",
            )
        self._connection = connection
        self._store = store
        self._warn = warn
        self._timeout = seconds(config.timeout)
        # A stored access token serves only the run and the options that it was got for.
        self._purpose = digest([run_id, config.oauth2.dump()])[-16:]
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._token: AccessToken | None = None
        self._renewal: Future[AccessToken] | None = None
        self._failed_at: float | None = None
        self._way = 0
        self._successors: dict[str, str] = {}
        # What a service might quote.
        self.recent: deque[str] = deque(maxlen=16)

    def is_latest(self, token: AccessToken) -> bool:
        return token is self._token

    async def current(self, retry: Retry, refused: AccessToken | None = None) -> AccessToken:
        with self._lock:
            token, renewal = self._token, self._renewal
            if renewal is None or (renewal.done() and not self._has_just_failed()):
                if token and token is not refused and time.time() < token.renew_at:
                    return token
                self._token = self._failed_at = None
                renewal = self._renewal = Future()
                renewal.set_running_or_notify_cancel()
                threading.Thread(target=self._renew, args=(renewal, retry, token), daemon=True).start()
        return await asyncio.shield(asyncio.wrap_future(renewal))

    def settle(self) -> None:
        """Waits for the answer to a rotation that is under way, which then makes no other try."""
        if self._rotates and self._renewal:
            self._closing.set()
            wait([self._renewal])
            self._closing.clear()

    def _has_just_failed(self) -> bool:
        return self._failed_at is not None and time.monotonic() - self._failed_at < _FAILURE_SECONDS

    def _renew(self, result: Future[AccessToken], retry: Retry, outdated: AccessToken | None) -> None:
        try:
            provider = Provider(self._connection, retry, self._closing)
            first = secret_line(self._connection.secret, "refreshToken")
            if "refreshToken" in self._connection.secrets and not first:
                raise StageError("the secret refreshToken is empty", reason="SecretInvalid")
            if first and self._rotates:
                token = self._rotate(provider, first, outdated)
            else:
                token = self._reuse(provider, first)
        except Exception as error:
            self._failed_at = time.monotonic()
            result.set_exception(error)
        else:
            self.recent.append(token.text)
            self._token = token
            result.set_result(token)

    def _reuse(self, provider: Provider, first: str | None) -> AccessToken:
        used = first and self._successors.get(first, first)
        grant, token = self._ask(provider, used)
        if first and grant.refresh_token not in (None, used):
            self._successors = {first: grant.refresh_token or first}
            self._warn(
                f"the provider of the Connection '{self._connection.name}' has sent a new refresh token, "
                "which is not stored. If the old one now stops working, remove oauth2.rotates: false"
            )
        if token is None:
            raise refusal(self._connection, grant, was_cut_off=False)
        return token

    def _rotate(self, provider: Provider, first: str, outdated: AccessToken | None) -> AccessToken:
        def serves(access: Json) -> bool:
            purpose, text, renew_at = access
            is_other = outdated is None or text != outdated.text
            return bool(purpose == self._purpose and is_other and time.time() < renew_at)

        assert self._store
        ref = self._connection.secrets["refreshToken"]
        chain = Chain(self._store, ref.path, first)
        # Longer than another engine's request may take.
        link = chain.take(serves, 2 * self._timeout, self._closing)
        if link.access:
            return AccessToken(*link.access[1:])
        spent, following = link.refresh_token, None
        provider.before_each_try = chain.require_mark
        try:
            grant, token = self._ask(provider, spent)
            if token or grant.refresh_token:
                access = token and [self._purpose, token.text, token.renew_at]
                following = Link(grant.refresh_token or spent, access)
        finally:
            unchanged = Link(spent, None, link.was_cut_off or provider.may_have_acted)
            chain.put(following or unchanged, spent)
        if token is None:
            raise refusal(self._connection, grant, was_cut_off=unchanged.was_cut_off and not following)
        return token

    def _ask(self, provider: Provider, refresh_token: str | None) -> tuple[Grant, AccessToken | None]:
        grant, self._way = asyncio.run(provider.ask(refresh_token, self._way))
        self.recent.extend(filter(None, [refresh_token, grant.refresh_token]))
        lifetime = grant.lifetime or _ASSUMED_LIFETIME
        renew_at = time.time() + lifetime - min(_LONGEST_MARGIN, lifetime / 4)
        return grant, AccessToken(grant.access_token, renew_at) if grant.access_token else None


def check_token(connection: OpenConnection) -> Check:
    assert isinstance(connection.config, Http)
    if connection.config.spends_refresh_token():
        detail = f"not tried, as that may spend the refresh token. {IF_IT_STAYS}"
        return Check(name="token", result="Limited", detail=detail)
    warnings: list[str] = []
    asyncio.run(Tokens(connection, None, "check", warnings.append).current(Retry(limit=1, max_wait="10s")))
    if warnings:
        return Check(name="token", result="Limited", detail=warnings[0])
    return Check(name="token", detail="the provider gave an access token")
