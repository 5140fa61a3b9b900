"""Values that a column of a user's table keeps whole, or would change, on both PostgreSQL and MySQL."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa

_MIDNIGHT = datetime.fromisoformat("2026-03-01")
_NOON = _MIDNIGHT.replace(hour=12)
# A column's type, a value that fits, and one of the same Arrow type that does not.
CASES = [
    ("decimal(10,1)", 19.9, 19.994),
    ("decimal(10,1)", Decimal("19.900"), Decimal("19.994")),
    ("decimal(10,1)", "1.5e1", "1e-7"),
    ("integer", "2", "2.7"),
    ("float4", 0.1, 3.141592653589793),
    ("float4", 2**24, 2**24 + 1),
    ("double precision", 2**53, 2**53 + 1),
    ("double precision", Decimal("0.100000000000000000000"), Decimal("0.100000000000000000001")),
    ("date", _MIDNIGHT, _NOON),
    ("date", datetime(2026, 3, 1, tzinfo=UTC), _NOON.replace(tzinfo=UTC)),
    ("date", "2026-03-01 00:00:00", "2026-03-01 00:00:01"),
    ("date", "2026-03-04", "03/04/05"),
    ("timestamp(0)", _NOON, _NOON.replace(microsecond=600_000)),
    ("timestamp(3)", "2026-03-01 12:00:00.1230", "2026-03-01 12:00:00.1234"),
    ("time(0)", _NOON.time(), _NOON.replace(microsecond=1).time()),
    ("time(6)", "12:00:00", "2026-03-01 12:00:00"),
    ("varchar(3)", "äb ", "abc  "),
]


def table_and_records(cases):
    """The DDL of `t`, and a table whose row 0 fits, and whose row N has the bad value of case N."""
    columns = "".join(f", c{index} {type_} NULL" for index, (type_, *_) in enumerate(cases))
    values = {
        f"c{index}": [bad if row == index + 1 else good for row in range(len(cases) + 1)]
        for index, (_, good, bad) in enumerate(cases)
    }
    return f"CREATE TABLE t (id integer{columns})", pa.table({"id": range(len(cases) + 1), **values})
