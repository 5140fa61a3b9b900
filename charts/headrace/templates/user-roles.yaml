{{- if .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "headrace.globalName" . }}:view
  labels:
    {{- include "headrace.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [headrace.dev]
    resources: [checkpoints, connections, dataslas, gitsources, jobs, jobs/scale, pipelines, pools, revisions, runhistories, topologies]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "headrace.globalName" . }}:edit
  labels:
    {{- include "headrace.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Checkpoints are among them for `headrace offsets import`, and to clear up after a deleted Job.
  - apiGroups: [headrace.dev]
    resources: [checkpoints, connections, dataslas, gitsources, jobs, jobs/scale, pipelines, topologies]
    verbs: [create, update, patch, delete, deletecollection]
  # An export brings its pinned versions along. No right lets anyone change one.
  - apiGroups: [headrace.dev]
    resources: [revisions]
    verbs: [create, patch, delete, deletecollection]
  # Only the operator writes history.
  - apiGroups: [headrace.dev]
    resources: [runhistories]
    verbs: [delete, deletecollection]
{{- end }}
