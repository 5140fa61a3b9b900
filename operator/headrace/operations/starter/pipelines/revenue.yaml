# yaml-language-server: $schema=../.schemas/headrace.json
apiVersion: headrace.dev/v1
kind: Pipeline
metadata: {name: revenue}
spec:
  description: Sums all orders by country.
  stages:
    - name: orders
      type: files.read
      config: {connection: lake, path: orders/*.parquet, read: All}
    - name: by-country
      type: aggregate
      inputs: [orders]
      config:
        groupBy: [country]
        fields:
          - {name: revenue, expr: sum(total)}
    - name: report
      type: files.write
      inputs: [by-country]
      config: {connection: lake, path: revenue, format: csv, mode: Replace}
