# Each night loads the orders of the day before. The scope lets a run replace only its own rows.
apiVersion: headrace.dev/v1
kind: Pipeline
metadata: {name: orders}
spec:
  stages:
    - name: shop
      type: postgres.read
      config:
        connection: shop
        tables:
          - name: orders
            query: SELECT id, placed_on, total FROM orders WHERE placed_on = CAST(${run.date} AS date) - 1
    - name: load
      type: postgres.write
      inputs: [shop]
      config:
        connection: warehouse
        schema: raw
        table: orders
        scope: [{name: night, value: "${run.date}"}]
---
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: orders}
spec:
  pipeline: {name: orders}
  schedule: {cron: "0 1 * * *"}
