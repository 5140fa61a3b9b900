{{- if .Values.crds.install }}
# Written by `make generate` from operator/headrace/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runhistories.headrace.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: headrace.dev
  scope: Namespaced
  names:
    kind: RunHistory
    listKind: RunHistoryList
    plural: runhistories
    singular: runhistory
    shortNames:
    - hruns
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Job
      type: string
      jsonPath: .spec.job
    - name: Runs
      type: integer
      jsonPath: .spec.runs
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: One page of a Job's past runs. The operator writes it, and it is deleted with its Job.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: Some runs of one Job.
            properties:
              formatVersion:
                type: integer
                description: 'The version of this format. Default: 1.'
              job:
                type: string
                description: The Job.
              runs:
                type: integer
                description: How many runs it holds.
              packed:
                type: string
                description: The runs as JSON in zlib and Base64. `headrace history` shows them.
            required:
            - job
            - runs
            - packed
        required:
        - spec
{{- end }}
