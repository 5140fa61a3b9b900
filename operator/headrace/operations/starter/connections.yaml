# yaml-language-server: $schema=.schemas/headrace.json
# A volume is a PersistentVolumeClaim in a cluster, and the folder volumes/CLAIM under `headrace up`.
apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: landing}
spec:
  type: volume
  config: {claimName: landing}
---
apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: lake}
spec:
  type: volume
  config: {claimName: lake}
---
# The key with which e-mail addresses are hashed. Its Secret is in secrets.yaml, which git ignores.
apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: masking}
spec:
  type: generic
  secrets:
    key: {name: masking, key: key}
