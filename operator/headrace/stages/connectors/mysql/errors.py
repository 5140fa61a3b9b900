"""The server's errors, without the values that its messages quote."""

import re
from collections.abc import Callable

import pymysql
from pymysql.constants import ER

from headrace.api.errors import StageError

_DENIED = {1044, 1142, 1143, 1227, 1410}
_LOGIN_REFUSED = {1045, 1130, 1698, 3159}
_LOST = {0, 1040, 1053, 1317, 1927, 2002, 2003, 2006, 2013, 2026, 4031}
_LOG_UNREADABLE = 1236
_MISSING = {1049, 1146}
# The messages of these have names in them, and nothing else.
_PLAIN = {
    *_DENIED,
    *_LOGIN_REFUSED,
    *_LOST,
    *_MISSING,
    _LOG_UNREADABLE,
    *(1048, 1054, 1059, 1060, 1071, 1072, 1103, 1118, 1133, 1117, 1166, 1170, 1205, 1213, 1263, 1264, 1290),
    *(1104, 1173, 1175, 1364, 1406, 1412, 1451, 1452, 1969, 3024, 3152, 3750, 3819, 4025),
}
_PHRASES = {
    1062: "a duplicate value",
    1064: "a syntax error",
    1265: "a value that does not fit",
    1292: "an invalid value",
    1366: "an invalid value",
    1644: "refused by a trigger or a SIGNAL",
    1785: "GTID consistency forbids a transaction to write to a table of another engine, such as MyISAM",
    3140: "invalid JSON",
}
_ADVICE = {
    1205: "Another session holds a lock on the table or its rows. End its transaction, which "
    "information_schema.INNODB_TRX or SHOW PROCESSLIST shows, or raise the server's innodb_lock_wait_timeout "
    "for rows and lock_wait_timeout for tables",
    1785: "Convert the table, and each that its triggers write, with ALTER TABLE ... ENGINE=InnoDB",
}
# What one row can cause.
_OF_A_ROW = {1048, 1062, 1263, 1264, 1265, 1292, 1300, 1301, 1364, 1365, 1366, 1367, 1406, 1411, 1416}
_OF_A_ROW |= {1451, 1452, 1586, 1526, 1644, 1690, 3140, 3819, 3854, 4025}
_ROW_NUMBER = re.compile(r" at row \d+$")
# A value comes before these and is cut short, so it cannot be what ends the message.
_PLACE = re.compile(r"( for (?:column|key) )(?:`[^`]*`\.)*('[^']*'|`[^`]*`)\.?$")
_NAMES = {code: name for name, code in vars(ER).items() if isinstance(code, int)}


class ServerError(StageError):
    def __init__(self, connection: str, code: int, text: str) -> None:
        self.code = code
        self.cause = described(code, text)
        super().__init__(
            f"Connection '{connection}': {self.cause}", reason=_reason(code), retryable=code != 1064
        )

    @classmethod
    def of(cls, connection: str, error: pymysql.Error, conceal: Callable[[str], str] = str) -> "ServerError":
        if len(error.args) == 2 and isinstance(error.args[0], int):
            return cls(connection, error.args[0], conceal(str(error.args[1])))
        return cls(connection, 0, "")

    @property
    def is_of_a_row(self) -> bool:
        return self.code in _OF_A_ROW

    @property
    def is_log_unreadable(self) -> bool:
        return self.code == _LOG_UNREADABLE

    @property
    def is_deadlock(self) -> bool:
        return self.code == ER.LOCK_DEADLOCK

    @property
    def is_unknown_account(self) -> bool:
        return self.code in (1133, 1410)

    @property
    def is_unknown_grant(self) -> bool:
        return self.code in (ER.NONEXISTING_GRANT, ER.NONEXISTING_TABLE_GRANT)

    @property
    def is_table_changed(self) -> bool:
        """Since it was described, or since the snapshot began."""
        return self.code in (1054, 1146, 1412)


def described(code: int, text: str) -> str:
    if not code:
        return "the connection was lost"
    text = _ROW_NUMBER.sub("", text)
    if code not in _PLAIN:
        place = _PLACE.search(text) if code in _PHRASES and code not in (1064, 1644) else None
        phrase = _PHRASES.get(code) or _NAMES.get(code, "failed").lower().replace("_", " ")
        text = phrase + ("".join(place.groups()) if place else "")
    return f"{text} (error {code})" + (f". {_ADVICE[code]}" if code in _ADVICE else "")


def _reason(code: int) -> str:
    kinds = {
        "PermissionDenied": _DENIED,
        "AuthenticationFailed": _LOGIN_REFUSED,
        "ConnectFailed": _LOST,
        "TableNotFound": _MISSING,
    }
    return next((reason for reason, codes in kinds.items() if code in codes), "DatabaseError")
