# yaml-language-server: $schema=.schemas/headrace.json
apiVersion: headrace.dev/v1
kind: Topology
metadata: {name: sales}
spec:
  jobs: [orders, revenue]
---
apiVersion: headrace.dev/v1
kind: DataSLA
metadata: {name: few-rejects}
spec:
  topology: sales
  job: orders
  metric: ErrorRatio
  max: 0.25
  window: 1h
