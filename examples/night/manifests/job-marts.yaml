# As `headrace import dbt` writes it.
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: marts}
spec:
  after: [orders, tickets]
  task:
    image: marts-dbt
    command: [dbt, build, --project-dir, dbt, --profiles-dir, dbt]
    usesDate: false
    env:
      - {name: DBT_TARGET_PATH, value: /tmp/dbt-marts}
      - {name: DBT_LOG_PATH, value: /tmp/dbt-marts}
      - {name: DBT_SEND_ANONYMOUS_USAGE_STATS, value: "false"}
    reads:
      - {connection: warehouse, schema: raw, table: orders, columns: [id, placed_on, total], usedBy: [days]}
      - {connection: warehouse, schema: raw, table: tickets, columns: [order_id], usedBy: [days]}
    writes:
      - {connection: warehouse, schema: analytics, table: days}
