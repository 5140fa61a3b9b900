{{- /* RBAC cannot limit a patch to annotations. So the role exists only together with the policy that does. */}}
{{- if and .Values.rbac.aggregate .Values.rbac.onCall (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $policy := printf "on-call.%s" (include "headrace.globalName" . | replace ":" ".") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "headrace.globalName" . }}:on-call
  labels:
    {{- include "headrace.labels" . | nindent 4 }}
rules:
  - apiGroups: [headrace.dev]
    resources: [checkpoints, connections, jobs, pipelines, pools, revisions, topologies]
    verbs: [get, list]
  # `repair` allows nothing. It marks those whose patches the policy limits.
  - apiGroups: [headrace.dev]
    resources: [jobs]
    verbs: [patch, repair]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  labels:
    {{- include "headrace.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [headrace.dev], apiVersions: ["*"], operations: [UPDATE], resources: [jobs]}
  variables:
    - name: now
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    - name: changed
      expression: >-
        variables.now.filter(k, !(k in variables.before) || variables.before[k] != variables.now[k])
        + variables.before.filter(k, !(k in variables.now))
    - name: isRepair
      expression: >-
        object.spec == oldObject.spec
        {{- range list "labels" "finalizers" "ownerReferences" }}
        && object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
        {{- end }}
        && variables.changed.all(k, k == 'headrace.dev/hold'
        || k.startsWith('request.headrace.dev/') || k.startsWith('requester.headrace.dev/'))
  validations:
    - expression: >-
        variables.isRepair || !authorizer.requestResource.check('repair').allowed()
        || authorizer.requestResource.check('update').allowed()
      message: the on-call role may only make requests to a Job, and hold or release it
      reason: Forbidden
    - expression: >-
        variables.changed.filter(k, k in variables.now)
        .map(k, k.replace('request.headrace.dev/', 'requester.headrace.dev/'))
        .all(k, !k.startsWith('requester.headrace.dev/') || !(k in variables.now)
        || variables.now[k] == request.userInfo.username)
      message: a request may name only you as its requester
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
  labels:
    {{- include "headrace.labels" . | nindent 4 }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- end }}
