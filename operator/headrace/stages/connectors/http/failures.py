"""Tells a failure inside an answer of 200 from a last page or a receipt, which it looks much like."""

import copy
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import duckdb

from headrace import sql
from headrace.api.errors import StageError
from headrace.sql import expressions
from headrace.stages.connectors.http.documents import find_or_none
from headrace.stages.formats.json.values import json_text, loads
from headrace.stages.formats.kinds import Number

_ERROR = re.compile(r"err(ors?)?([-_]?(code|messages?))?|exception|fault", re.IGNORECASE)
_SUCCESS = re.compile(r"ok|(is_?)?success(ful)?", re.IGNORECASE)
_STATUS = re.compile(r"status([-_]?code)?|stat|code|result", re.IGNORECASE)
_BAD_STATUS = re.compile(r"error|fail(ed|ure)?|[45]\d\d", re.IGNORECASE)
_PARTIAL = re.compile(r"timed_?out|incomplete_?results", re.IGNORECASE)
_NOT_TAKEN = re.compile(
    r"(insert|num|has)_?errors|failures|(failed|rejected|error)(_?(record|put|entry))?(_?count)?"
    r"|rejected_?(log_?records|spans|data_?points)",
    re.IGNORECASE,
)
_OUTCOMES = re.compile(r"results|responses|partial_?success", re.IGNORECASE)
_HARMLESS = ("", "0", "200", "ok", "success", "none", "false")
_ADVICE = "; if that is no failure, say what is one in failWhen, or set it to 'false'"


class Failures:
    """Each method says why an answer is a failure, without any value."""

    def __init__(self, fail_when: str | None) -> None:
        self._fail_when = fail_when

    def in_page(self, document: Any, records_path: str | None, before: Any) -> str | None:
        """`before` is the answer of the page before."""
        if self._fail_when:
            return "failWhen holds" if self._holds(self._fail_when, document) else None
        if not isinstance(document, dict):
            return None
        root = (records_path or "").partition(".")[0]
        others = {name: each for name, each in document.items() if name not in (root, records_path)}
        if name := next((name for name, each in others.items() if _reports_failure(name, each)), None):
            return f"its '{name}' reports one{_ADVICE}"
        if records_path and find_or_none(document, records_path) is None:
            known = before if isinstance(before, dict) else {}
            is_null = root in document or records_path in document
            if is_null and any(_is_remark(*each) and each not in known.items() for each in others.items()):
                return f"it has a remark and no '{records_path}'{_ADVICE}"
        return None

    def in_receipt(self, receipt: Any, sent: Sequence[bytes]) -> str | None:
        """A service may answer with the record that it made, whose own fields report nothing."""
        if self._fail_when:
            return "failWhen holds" if self._holds(self._fail_when, receipt) else None
        for name, value in receipt.items() if isinstance(receipt, dict) else ():
            if _reports_failure(name, value) or (_NOT_TAKEN.fullmatch(name) and _says_something(value)):
                key = json_text(name).encode()
                if not any(key in each and loads(each.decode()).get(name) == value for each in sent):
                    return f"its '{name}' reports one{_ADVICE}"
            is_of_each = isinstance(value, list) and len(value) == len(sent)
            if is_of_each or _OUTCOMES.fullmatch(name):
                if any(json_text(name).encode() + b":" in each for each in sent):
                    continue
                for place, outcome in enumerate(value if isinstance(value, list) else [value]):
                    # An echo is soonest found in the record at its own place.
                    if why := self.in_receipt(outcome, [*sent[place:], *sent[:place]]):
                        return why
        return None

    def _holds(self, condition: str, document: Any) -> bool:
        """Each field is a parameter of its own, so one that this answer lacks is NULL at any depth."""
        tree, paths = copy.deepcopy(expressions.parse(condition)), dict[str, None]()
        free = {name.lower() for name in expressions.referenced_fields(condition)}
        for node in expressions.walk(tree):
            if node["class"] == "COLUMN_REF" and node["column_names"][0].lower() in free:
                node["column_names"] = [path := ".".join(node["column_names"]).lower()]
                paths[path] = None
        fields = ", ".join(f"? AS {sql.identifier(path)}" for path in paths) or "1"
        query = f"SELECT {sql.enclosed(expressions.render(tree))}::BOOLEAN FROM (SELECT {fields})"
        values = [_as_parameter(find_or_none(_folded(document), path)) for path in paths]
        try:
            return bool(self._duckdb.execute(query, values).fetchall()[0][0])
        except duckdb.Error as error:
            # Its text may quote the answer.
            message = f"failWhen cannot be evaluated on an answer ({type(error).__name__}); check its types"
            raise StageError(message, reason="InvalidExpression") from None

    @cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        return sql.connect()


def _reports_failure(name: str, value: Any) -> bool:
    if _ERROR.fullmatch(name):
        return _says_something(value)
    if _PARTIAL.fullmatch(name):
        return value is True
    if name == "_shards":
        return _says_something(find_or_none(value, "failed"))
    if _SUCCESS.fullmatch(name):
        return value is False or value == "false"
    return bool(_STATUS.fullmatch(name) and isinstance(value, str) and _BAD_STATUS.fullmatch(value))


def _is_remark(name: str, value: Any) -> bool:
    """Counts and flags go with an empty page too."""
    if isinstance(value, dict):
        return any(_is_remark(*each) for each in value.items())
    return _says_something(value) and (type(value) not in (Number, bool) or bool(_STATUS.fullmatch(name)))


def _says_something(value: Any) -> bool:
    return value.lower() not in _HARMLESS if isinstance(value, str) else bool(value)


def _folded(value: Any) -> Any:
    """SQL's names ignore case."""
    return {name.lower(): _folded(each) for name, each in value.items()} if type(value) is dict else value


def _as_parameter(value: Any) -> Any:
    if type(value) is Number:
        return Decimal(value)
    if isinstance(value, list):
        return [each if type(each) is str else json_text(each) for each in value]
    return json_text(value) if isinstance(value, dict) else value
