"""A policy, a trigger or a rule can make a DELETE pass over rows, and the server says nothing of it."""

from headrace.api.errors import StageError
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.segment import Segment

# How pg_policy spells each command.
_COMMANDS = {"SELECT": "r", "UPDATE": "w", "DELETE": "d"}
_REACHES_ALL_ROWS = """
    SELECT coalesce(bool_or(polpermissive AND is_open) AND bool_and(polpermissive OR is_open), false)
    FROM pg_policy, LATERAL (SELECT pg_get_expr(polqual, polrelid) = 'true' AS is_open) AS qual
    WHERE polrelid = to_regclass(%s) AND polcmd::text IN (%s, '*') AND EXISTS (
        SELECT FROM unnest(polroles) role
        WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
"""
# The bits are those of FOR EACH ROW, BEFORE and DELETE.
_MAY_SKIP_DELETES = """
    WITH RECURSIVE family (oid) AS (
        SELECT to_regclass(%s)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid)
    SELECT 'trigger ' || tgname FROM pg_trigger
    WHERE tgrelid IN (TABLE family) AND tgtype & 11 = 11 AND tgenabled <> 'D'
    UNION ALL
    SELECT 'rule ' || rulename FROM pg_rewrite
    WHERE ev_class IN (TABLE family) AND ev_type = '4' AND is_instead AND ev_enabled <> 'D'
"""


def require_reach(session: Session, segment: Segment, *, deletes: bool) -> None:
    """Before rows are deleted, or else marked as deleted."""
    if not session.value("SELECT row_security_active(to_regclass(%s))", segment.target):
        return
    for command in ("SELECT", "DELETE" if deletes else "UPDATE"):
        if not session.value(_REACHES_ALL_ROWS, segment.target, _COMMANDS[command]):
            raise StageError(
                f"row-level security may keep this role from removing rows of {segment.name}. Give the role "
                f"BYPASSRLS, or a policy FOR {command} USING (true) and no restrictive one",
                reason="RowsHidden",
                retryable=True,
            )


def require_removed(session: Session, segment: Segment, condition: str) -> None:
    """After the rows that meet it were deleted. Without a cause, any that are left came in meanwhile."""
    causes = [name for (name,) in session.rows(_MAY_SKIP_DELETES, segment.target)]
    if causes and session.rows(f"SELECT 1 FROM {segment.target} WHERE {condition} LIMIT 1"):
        raise StageError(
            f"{segment.name} cannot be replaced, since the {' or the '.join(causes)} keeps its rows from "
            "being deleted. Drop that, or have it let this role's deletes through",
            reason="DeleteSkipped",
            retryable=True,
        )
