# Three Jobs that never end, so that the web page has rates to show: headrace up examples/live
apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: lake}
spec:
  type: volume
  config: {claimName: lake}
---
apiVersion: headrace.dev/v1
kind: Pipeline
metadata: {name: checkout}
spec:
  description: Makes up 20 orders a second. One in 50 has a quantity that is no number.
  stages:
    - name: orders
      type: generate
      config:
        follow: true
        rateLimit: 20
        fields:
          - {name: email, expr: "'customer' || id % 97 || '@example.com'"}
          - {name: country, expr: "['DE', 'FR', 'SE'][1 + id % 3]"}
          - {name: quantity, expr: "if(id % 50 = 7, 'some', CAST(1 + id % 4 AS VARCHAR))"}
          - {name: price, expr: 5 + id % 90}
    - name: raw
      type: files.write
      inputs: [orders]
      config: {connection: lake, path: raw, format: jsonl}
---
apiVersion: headrace.dev/v1
kind: Pipeline
metadata: {name: clean}
spec:
  stages:
    - name: raw
      type: files.read
      config: {connection: lake, path: raw/*.jsonl, follow: true}
    - name: typed
      type: convert
      inputs: [raw]
      config: {fields: [{name: quantity, type: INTEGER}]}
    - name: priced
      type: compute
      inputs: [typed]
      config: {fields: [{name: total, expr: quantity * price}]}
    - name: private
      type: mask
      inputs: [priced]
      config: {fields: [{name: email, method: Hidden}]}
    - name: orders
      type: files.write
      inputs: [private]
      config: {connection: lake, path: orders, format: parquet}
    - name: rejects
      type: files.write
      inputs: ["*.errors"]
      config: {connection: lake, path: rejects, format: jsonl}
---
apiVersion: headrace.dev/v1
kind: Pipeline
metadata: {name: revenue}
spec:
  stages:
    - name: orders
      type: files.read
      config: {connection: lake, path: orders/*.parquet, follow: true, eventTime: {}}
    - name: by-country
      type: aggregate
      inputs: [orders]
      config:
        window: {type: Tumbling, size: 5s}
        groupBy: [country]
        fields: [{name: revenue, expr: sum(total)}]
    - name: report
      type: files.write
      inputs: [by-country]
      config: {connection: lake, path: revenue, format: csv}
---
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: checkout}
spec:
  pipeline: {name: checkout}
---
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: clean}
spec:
  pipeline: {name: clean}
---
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: revenue}
spec:
  pipeline: {name: revenue}
---
apiVersion: headrace.dev/v1
kind: Topology
metadata: {name: shop}
spec:
  jobs: [checkout, clean, revenue]
---
# To see a breach and its cause: headrace stop clean --state examples/live
apiVersion: headrace.dev/v1
kind: DataSLA
metadata: {name: revenue-is-fresh}
spec:
  topology: shop
  job: revenue
  metric: Freshness
  max: 30
