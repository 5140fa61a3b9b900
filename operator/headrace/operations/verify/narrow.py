"""Checksums of rows that the engine must see: only the columns that stages read or make are fetched.

The others come as one hash a row, which each database computes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import duckdb
import pyarrow as pa

from headrace.operations.verify.checksums import Sums
from headrace.operations.verify.suspects import joined

# For each row: its range and its database's hash, and then the texts of the fields that were fetched.
Rows = Sequence[pa.Array]


def sums_of(batches: Iterable[Rows]) -> Sums:
    """Where no field was fetched, they are those that a database computes."""
    counts, totals = Counter[int](), Counter[int]()
    with duckdb.connect(config={"threads": "1", "autoinstall_known_extensions": "false"}) as connection:
        for columns in batches:
            names = [f"c{place}" for place in range(len(columns))]
            row_hash = f"md5_number_lower({joined(names[1:])})" if names[2:] else "c1::BIGINT"
            query = f"SELECT c0, count(*), sum({row_hash})::VARCHAR FROM batch GROUP BY c0"
            connection.register("batch", pa.table(list(columns), names))
            for place, count, total in connection.execute(query).fetchall():
                counts[int(place)] += count
                totals[int(place)] += int(total)
    return {place: (count, totals[place]) for place, count in counts.items()}
