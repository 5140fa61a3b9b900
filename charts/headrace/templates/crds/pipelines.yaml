{{- if .Values.crds.install }}
# Written by `make generate` from operator/headrace/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pipelines.headrace.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: headrace.dev
  scope: Namespaced
  names:
    kind: Pipeline
    listKind: PipelineList
    plural: pipelines
    singular: pipeline
    shortNames:
    - hpipe
    categories:
    - headrace
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: A graph of stages. Each valid change is published as a numbered version.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: The desired pipeline.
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
                      description: 'The lanes it reads: STAGE, STAGE.LANE, STAGE.errors, or *.errors for all unread
                        errors.'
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
                      description: What becomes of a record that the stage cannot handle. The default is Route if
                        its error lane has a reader, and Fail if not.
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
          status:
            type: object
            description: What is published, and how the spec differs.
            properties:
              observedGeneration:
                type: integer
                description: 'The generation that this status describes. Default: -1.'
              conditions:
                type: array
                description: Ready, Reconciling and Stalled.
                items:
                  type: object
                  description: One aspect of a resource's state, in the kstatus convention.
                  properties:
                    type:
                      type: string
                      description: Ready, Reconciling, Stalled, or one that the kind adds.
                    status:
                      type: string
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      type: string
                      description: The cause, as one CamelCase word.
                    message:
                      type: string
                      description: 'The cause, for people. Default: .'
                    observedGeneration:
                      type: integer
                      description: The generation it was set for.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                      format: date-time
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              version:
                type: integer
                description: The latest published version.
              digest:
                type: string
                description: The digest of that version, which a Job can pin.
              diff:
                type: array
                description: 'How the spec differs from the published version. Once it is published: what that version
                  changed.'
                items:
                  type: object
                  description: One difference between two versions.
                  properties:
                    change:
                      type: string
                      description: What happened.
                      enum:
                      - Added
                      - Removed
                      - Changed
                    stage:
                      type: string
                      description: The stage, unless the pipeline itself changed.
                    field:
                      type: string
                      description: The field, unless a whole stage came or went.
                    before:
                      type: string
                      description: The earlier value.
                    after:
                      type: string
                      description: The later value.
                  required:
                  - change
              issues:
                type: array
                description: What validation found in the spec.
                items:
                  type: object
                  description: Something that validation found.
                  properties:
                    severity:
                      type: string
                      description: 'An Error stops publishing. Default: Error.'
                      enum:
                      - Error
                      - Warning
                    code:
                      type: string
                      description: The kind of problem, as one CamelCase word.
                    path:
                      type: string
                      description: 'The field, such as spec.stages[2].config.where. Default: .'
                    message:
                      type: string
                      description: What is wrong.
                  required:
                  - code
                  - message
            default:
              observedGeneration: -1
        required:
        - spec
        x-kubernetes-validations:
        - message: the name is used as a label value, so it may have at most 63 characters
          rule: size(self.metadata.name) <= 63
{{- end }}
