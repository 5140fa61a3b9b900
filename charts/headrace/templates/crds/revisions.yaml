{{- if .Values.crds.install }}
# Written by `make generate` from operator/headrace/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: revisions.headrace.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: headrace.dev
  scope: Namespaced
  names:
    kind: Revision
    listKind: RevisionList
    plural: revisions
    singular: revision
    shortNames:
    - hrev
    categories:
    - headrace
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Kind
      type: string
      jsonPath: .spec.kind
    - name: Of
      type: string
      jsonPath: .spec.name
    - name: Version
      type: integer
      jsonPath: .spec.version
    - name: Message
      type: string
      jsonPath: .spec.message
    - name: Commit
      type: string
      jsonPath: .spec.commit.id
      priority: 1
    - name: Digest
      type: string
      jsonPath: .spec.digest
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: One immutable published version of a Pipeline or Topology. The operator writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: The published content.
            properties:
              formatVersion:
                type: integer
                description: 'The version of this format. Default: 1.'
              kind:
                type: string
                description: The kind that was published.
                enum:
                - Pipeline
                - Topology
              name:
                type: string
                description: The name of the resource that was published.
              version:
                type: integer
                description: Counts from 1 for each name.
              digest:
                type: string
                description: Identifies the content in any namespace or cluster.
              message:
                type: string
                description: Why the version was published.
              commit:
                type: object
                description: The commit that a GitSource took it from.
                properties:
                  id:
                    type: string
                    description: Its full hash.
                  author:
                    type: string
                    description: The author's name and address.
                  message:
                    type: string
                    description: The start of its message.
                required:
                - id
                - author
                - message
              pipeline:
                type: object
                description: The content, for a Pipeline.
                properties:
                  description:
                    type: string
                    description: What the pipeline does.
                  owner:
                    type: string
                    description: Whom to ask about it.
                  parameters:
                    type: array
                    description: Values that Jobs supply.
                    items:
                      type: object
                      description: A value that a Job supplies, written as ${name} in any config value.
                      properties:
                        name:
                          type: string
                          description: The name used in ${name}.
                          maxLength: 63
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type:
                          type: string
                          enum:
                          - string
                          - integer
                          - number
                          - boolean
                          - array
                          - object
                          description: The type that values must have. Any, if left out.
                        default:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          description: The value when a Job gives none. Without it, one must.
                        description:
                          type: string
                          description: What the parameter is for.
                      required:
                      - name
                    maxItems: 256
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                  stages:
                    type: array
                    description: The stages, in any order.
                    items:
                      type: object
                      description: One step of a pipeline.
                      properties:
                        name:
                          type: string
                          description: Unique in the pipeline. Lanes and stored offsets go by this name.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_]*$
                        type:
                          type: string
                          description: The stage type, such as files.read or filter.
                        description:
                          type: string
                          description: What the stage is for.
                        inputs:
                          type: array
                          description: 'The lanes it reads: STAGE, STAGE.LANE, STAGE.errors, or *.errors for all
                            unread errors.'
                          items:
                            type: string
                        config:
                          type: object
                          description: The options of the stage type.
                          x-kubernetes-preserve-unknown-fields: true
                        onError:
                          type: string
                          enum:
                          - Route
                          - Discard
                          - Fail
                          description: What becomes of a record that the stage cannot handle. The default is Route
                            if its error lane has a reader, and Fail if not.
                        requiredFields:
                          type: array
                          description: A record in which one of these is absent or null is an error.
                          items:
                            type: string
                        preconditions:
                          type: array
                          description: SQL conditions. A record for which one is not true is an error.
                          items:
                            type: string
                        runIf:
                          type: string
                          description: A SQL condition on parameters. Unless it is true, a run leaves out this stage
                            and all that only it feeds.
                        renamedFrom:
                          type: string
                          maxLength: 63
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_]*$
                          description: The stage's earlier name, whose stored offsets it takes over.
                      required:
                      - name
                      - type
                    maxItems: 500
                    minItems: 1
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                  errorRecords:
                    type: string
                    description: 'Redacted leaves out of error records whatever a downstream mask covers. Full keeps
                      it. Default: Redacted.'
                    enum:
                    - Redacted
                    - Full
                  optionalFields:
                    type: array
                    description: Fields that stages read, and that the records may never have.
                    items:
                      type: string
                    maxItems: 1000
                  batch:
                    type: object
                    description: Batch size and linger time.
                    properties:
                      size:
                        type: integer
                        description: 'The most records in a batch. Default: 32768.'
                        maximum: 1000000
                        minimum: 1
                      linger:
                        type: string
                        description: 'How long a batch waits to fill. Default: 50ms.'
                        maxLength: 32
                        pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                  draft:
                    type: boolean
                    description: 'Validate and diff, but do not publish. Default: false.'
                  historyLimit:
                    type: integer
                    description: 'How many Revisions are kept, besides any that are in use. Default: 10.'
                    maximum: 1000
                    minimum: 1
                required:
                - stages
              topology:
                type: object
                description: The content, for a Topology.
                properties:
                  nodes:
                    type: array
                    description: The Jobs and Systems, by id.
                    items:
                      type: object
                      description: A Job or a System.
                      properties:
                        id:
                          type: string
                          description: job/NAME, or a System's dataset name.
                        type:
                          type: string
                          description: Which of the two it is.
                          enum:
                          - Job
                          - System
                        pipeline:
                          type: string
                          description: A Job's Pipeline.
                        version:
                          type: integer
                          description: The version of that Pipeline.
                        description:
                          type: string
                          description: What a declared System is.
                      required:
                      - id
                      - type
                  edges:
                    type: array
                    description: The flows between them.
                    items:
                      type: object
                      description: Data flows from one node to another.
                      properties:
                        from:
                          type: string
                          description: The id of the node that it leaves.
                        to:
                          type: string
                          description: The id of the node that it reaches.
                        type:
                          type: string
                          enum:
                          - Errors
                          - Declared
                          description: Set if it carries only error records, or was not discovered.
                      required:
                      - from
                      - to
            required:
            - kind
            - name
            - version
            - digest
            x-kubernetes-validations:
            - message: a Revision never changes
              rule: self == oldSelf
        required:
        - spec
{{- end }}
