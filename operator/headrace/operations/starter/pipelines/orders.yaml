# yaml-language-server: $schema=../.schemas/headrace.json
# `headrace stages` lists the types, and `headrace stages TYPE` the options of one.
apiVersion: headrace.dev/v1
kind: Pipeline
metadata: {name: orders}
spec:
  description: Cleans new orders, and stores them without e-mail addresses.
  stages:
    - name: new
      type: files.read
      config: {connection: landing, path: orders/*.jsonl}
    - name: typed
      type: convert
      inputs: [new]
      requiredFields: [id]
      config:
        fields:
          - {name: quantity, type: INTEGER}
          - {name: price, type: "DECIMAL(10,2)"}
    - name: paid
      type: filter
      inputs: [typed]
      config: {where: "status = 'paid'"}
    - name: priced
      type: compute
      inputs: [paid]
      config:
        fields:
          - {name: total, expr: quantity * price}
    - name: private
      type: mask
      inputs: [priced]
      config:
        connection: masking
        fields:
          - {name: email, method: Hmac}
    - name: lake
      type: files.write
      inputs: [private]
      config: {connection: lake, path: orders, format: parquet}
    - name: rejects
      type: files.write
      inputs: ["*.errors"]
      config: {connection: lake, path: rejects, format: jsonl}
