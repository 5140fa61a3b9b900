# Each night replaces all the tickets, so a missed night leaves nothing to make up for.
apiVersion: headrace.dev/v1
kind: Pipeline
metadata: {name: tickets}
spec:
  stages:
    - name: helpdesk
      type: http.poll
      config:
        connection: helpdesk
        path: tickets
        read: All
        recordsPath: data
        columns: [{name: id, type: BIGINT}, {name: order_id, type: BIGINT}]
    - name: load
      type: postgres.write
      inputs: [helpdesk]
      config: {connection: warehouse, schema: raw, table: tickets, mode: Replace}
---
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: tickets}
spec:
  pipeline: {name: tickets}
  schedule: {cron: "0 1 * * *"}
