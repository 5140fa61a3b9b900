"""A log of bus positions, a view of the speeders, their road from a table, and an archive in PostgreSQL."""

import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

PIPELINE = """
stages:
  - name: buses
    type: files.read
    config:
      path: buses.log
      format: csv
      header: false
      follow: true
      columns:
        - {name: id, type: BIGINT}
        - {name: reported_at, type: TIMESTAMP}
        - {name: lat, type: DOUBLE}
        - {name: lon, type: DOUBLE}
        - {name: speed, type: DOUBLE}
      eventTime: {field: reported_at}
  - name: speeders
    type: sql
    inputs: [buses]
    config:
      query: |
        SELECT id, reported_at, speed, floor(lat)::INT AS lat, floor(lon)::INT AS lon
        FROM buses WHERE speed > 75
  - name: roads
    type: lookup
    inputs: [speeders]
    config:
      table: {connection: source, name: road_segments, where: open}
      keys: [{field: lat}, {field: lon}]
      fields: [{name: road, column: name, default: unknown}]
  - name: archive
    type: postgres.write
    inputs: [roads]
    config: {connection: target, table: buses_archive}
"""


def test_speeders_reach_postgresql_with_their_road_across_a_restart(pair):
    pair.source.run(
        """CREATE TABLE road_segments (lat int, lon int, name text, open boolean);
        INSERT INTO road_segments VALUES (51, 0, 'Old Road', false), (51, 0, 'Ring Road', true)"""
    )
    pair.target.run(
        "CREATE TABLE buses_archive (id bigint, reported_at timestamp, speed float8, "
        "lat int, lon int, road text)"
    )
    pair.rig.pipeline = PIPELINE
    log = pair.rig.folder / "buses.log"

    def archived():
        return pair.target.rows("SELECT id, reported_at::text, road FROM buses_archive ORDER BY id")

    for count, lines in enumerate(
        [
            "1,2026-01-01 10:00:00,51.5,0.1,80\n2,2026-01-01 10:00:01,51.5,0.1,75\n",
            "3,2026-01-01 10:00:02,48.1,2.3,90\n",
        ],
        1,
    ):
        with log.open("a") as file:
            file.write(lines)
        with pair.following():
            eventually(lambda count=count: len(archived()) >= count)
    assert archived() == [
        (1, "2026-01-01 10:00:00", "Ring Road"),
        (3, "2026-01-01 10:00:02", "unknown"),
    ]
