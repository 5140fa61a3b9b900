{{/* What the operator may do in each namespace that it serves. */}}
{{- define "headrace.operatorRules" -}}
- apiGroups: [headrace.dev]
  resources: [connections, dataslas, gitsources, jobs, pipelines, topologies]
  # Only a GitSource makes it write a user's spec.
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [headrace.dev]
  resources: [connections/status, dataslas/status, gitsources/status, jobs/status, pipelines/status, pools/status, topologies/status]
  verbs: [patch]
- apiGroups: [headrace.dev]
  resources: [checkpoints, pools, revisions]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [headrace.dev]
  resources: [runhistories]
  verbs: [get, create, update, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, delete]
# For Jobs that listen.
- apiGroups: [""]
  resources: [services]
  verbs: [create, patch, delete]
# Only by name: to say that one is missing, and for a GitSource's credentials.
- apiGroups: [""]
  resources: [persistentvolumeclaims, secrets]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# Each Job's engines get an account for that Job's Checkpoints alone.
# Without escalate and bind, the operator can grant no right that it lacks.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [create, patch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings, roles]
  verbs: [create, patch]
{{- end }}

{{- define "headrace.electionRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "headrace.name" . | quote }}]
  verbs: [get, update]
{{- end }}

{{/* A shard finds its namespaces, claims each by a Lease, and sees whether another shard's leader lives. */}}
{{- define "headrace.shardRules" -}}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [headrace-shard]
  verbs: [update]
{{- end }}

{{/* A role and its binding to the operator. Takes root, name, rules and, unless cluster-wide, namespace. */}}
{{- define "headrace.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "headrace.grantMetadata" . | nindent 2 }}
rules:
  {{- include .rules .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "headrace.grantMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "headrace.serviceAccount" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "headrace.grantMetadata" -}}
name: {{ .name | quote }}
{{- with .namespace }}
namespace: {{ . | quote }}
{{- end }}
labels:
  {{- include "headrace.labels" .root | nindent 2 }}
{{- end }}
