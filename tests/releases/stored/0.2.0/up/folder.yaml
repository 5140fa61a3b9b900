# Run once by each release, and again by every later one. All Jobs write to out/.
apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: data}
spec: {type: volume, config: {claimName: data}}
---
apiVersion: headrace.dev/v1
kind: Pipeline
metadata:
  name: copy
  annotations: {headrace.dev/message: the first version}
spec:
  parameters: [{name: count, type: integer}]
  stages:
    - {name: lines, type: files.read, config: {connection: data, path: in/*.jsonl}}
    - {name: rows, type: files.read, config: {connection: data, path: in/*.csv}}
    - {name: listed, type: inline, config: {records: [{id: 100}]}}
    - {name: counted, type: generate, config: {count: "${count}"}}
    - name: out
      type: files.write
      inputs: [lines, rows, listed, counted]
      config: {connection: data, path: out, format: jsonl}
---
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: copy}
spec:
  pipeline: {name: copy}
  parameters: {count: 2}
  runToken: first
  stateStore: {connection: data}
---
apiVersion: headrace.dev/v1
kind: Topology
metadata: {name: all}
spec: {jobs: [copy]}
---
apiVersion: headrace.dev/v1
kind: DataSLA
metadata: {name: clean}
spec: {job: copy, metric: ErrorRatio, max: 0.5}
