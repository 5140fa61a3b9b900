"""One session, and what its failures mean for the user."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from snowflake import connector
from snowflake.connector.cursor import SnowflakeCursor

from headrace.api.backoff import backoffs
from headrace.api.errors import StageError
from headrace.api.model import seconds
from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.snowflake.config import Snowflake
from headrace.stages.connectors.snowflake.quoting import folded

# Its log quotes statements and signed URLs.
logging.getLogger("snowflake").setLevel(logging.CRITICAL + 1)

# The classes of errors that are about a statement. The message of any other may quote a value.
_ABOUT_THE_STATEMENT = ("02", "0A", "42", "57")
_REFUSED = "08001"
# Only 20 statements may wait for a table's lock. One more is aborted, and its transaction stays open.
_TOO_MANY_WAITERS = 625
_PARAMETERS = {
    "TIMEZONE": "UTC",
    "QUERY_TAG": "headrace",
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "DATE_INPUT_FORMAT": "AUTO",
    "TIME_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "CLIENT_TELEMETRY_ENABLED": False,
}


class Session:
    def __init__(self, connection: OpenConnection) -> None:
        assert isinstance(connection.config, Snowflake)
        self._connection = connection
        self.config = connection.config
        self.database = folded(self.config.database)
        self._driver: connector.SnowflakeConnection | None = None

    def execute(self, statement: str) -> SnowflakeCursor:
        self._driver = self._driver or self._connect()
        cursor, waits = self._driver.cursor(), backoffs(0.5, 30)
        deadline = time.monotonic() + seconds(self.config.timeout)
        while True:
            try:
                cursor.execute(statement)
            except connector.Error as error:
                if error.errno != _TOO_MANY_WAITERS or time.monotonic() > deadline:
                    raise
                time.sleep(next(waits))
            else:
                return cursor

    def rows(self, statement: str) -> list[dict[str, Any]]:
        """By the columns' names in lower case."""
        cursor = self.execute(statement)
        names = [each.name.lower() for each in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    @contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except connector.Error as error:
            cause = f"Snowflake reports error {error.errno}"
            if (error.sqlstate or "").startswith(_ABOUT_THE_STATEMENT):
                cause = " ".join((error.raw_msg or cause).split())[:300]
            elif error.sfqid:
                cause += f"; its history has the message, under the query {error.sfqid}"
            raise self._failure(action, cause) from None

    @property
    def is_open(self) -> bool:
        return self._driver is not None

    def abandon(self) -> None:
        with suppress(connector.Error):
            self.execute("ROLLBACK")
        self.close()

    def close(self) -> None:
        if self._driver:
            with suppress(connector.Error):
                self._driver.close(retry=False)
        self._driver = None

    def _failure(self, action: str, cause: str, reason: str = "SnowflakeFailed") -> StageError:
        message = f"cannot {action} (Connection '{self._connection.name}'): {cause}"
        return StageError(message, reason=reason, retryable=True)

    def _connect(self) -> connector.SnowflakeConnection:
        config, place = self.config, dict[str, Any]()
        if config.endpoint:
            url = urlsplit(config.endpoint)
            port = url.port or (443 if url.scheme == "https" else 80)
            place = {"protocol": url.scheme, "host": url.hostname, "port": port}
        try:
            return connector.SnowflakeConnection(
                account=config.account,
                user=config.user,
                database=config.database,
                schema=config.schema_name,
                warehouse=config.warehouse,
                role=config.role,
                autocommit=True,
                session_parameters=dict(_PARAMETERS),
                login_timeout=max(1, int(seconds(config.connect_timeout))),
                network_timeout=max(1, int(seconds(config.timeout))),
                client_session_keep_alive=True,
                disable_ocsp_checks=not config.check_revocation,
                # Only stating this turns the checks on. A responder that is down then stops no Job.
                ocsp_fail_open=True if config.check_revocation else None,
                # It would otherwise ask each cloud's metadata service, only to report where it runs.
                platform_detection_timeout_seconds=0.0,
                log_imported_packages_in_telemetry=False,
                # Without this, a NUMBER with a fraction becomes a double.
                arrow_number_to_decimal=True,
                **place,
                **self._login(),
            )
        except (connector.Error, OSError) as error:
            is_refused = type(error) is connector.DatabaseError and error.sqlstate == _REFUSED
            advice = "check user, role and the secret" if is_refused else "check account and endpoint"
            code = f" (error {error.errno})" if isinstance(error, connector.Error) else ""
            raise self._failure("log in", f"{advice}{code}", "ConnectFailed") from None

    def _login(self) -> dict[str, Any]:
        secret = self._connection.secret
        if (token := secret("token")) is not None:
            return {"authenticator": "oauth", "token": token.strip()}
        if (key := secret("privateKey")) is None:
            return {"password": (secret("password") or "").rstrip("\r\n")}
        passphrase = (secret("privateKeyPassphrase") or "").rstrip("\r\n").encode()
        try:
            return {"private_key": load_pem_private_key(key.encode(), passphrase or None)}
        except (ValueError, TypeError, UnsupportedAlgorithm):
            message = "the secret privateKey is not a key in PEM, or privateKeyPassphrase does not open it"
            raise StageError(message, reason="SecretInvalid", retryable=True) from None
