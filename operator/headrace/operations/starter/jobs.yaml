# yaml-language-server: $schema=.schemas/headrace.json
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: orders}
spec:
  pipeline: {name: orders}
  # It runs once. To run it again and again:
  # schedule: {cron: "*/15 * * * *"}
---
apiVersion: headrace.dev/v1
kind: Job
metadata: {name: revenue}
spec:
  pipeline: {name: revenue}
  after: [orders]
