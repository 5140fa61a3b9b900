# Written by `make generate` from operator/headrace/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.headrace.dev
spec:
  group: headrace.dev
  scope: Namespaced
  names:
    kind: Pool
    listKind: PoolList
    plural: pools
    singular: pool
    shortNames:
    - hpool
    categories:
    - headrace
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Limit
      type: integer
      jsonPath: .status.limit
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
        description: The Jobs of one pool that run and that wait. The operator writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: The places that are taken.
            properties:
              holders:
                type: array
                description: The Jobs that may have engines.
                items:
                  type: object
                  description: A Job's place in a pool, or in its queue.
                  properties:
                    job:
                      type: string
                      description: The Job.
                    since:
                      type: string
                      description: When it last started an engine, or when it began to wait.
                      format: date-time
                  required: &id001
                  - job
                  - since
          status:
            type: object
            description: What the pool's Jobs ask for.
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
              limit:
                type: integer
                description: The least limit that one of its Jobs gives.
              running:
                type: array
                description: Jobs that have engines without a place, as when they joined during a run.
                items:
                  type: string
              queue:
                type: array
                description: The Jobs that wait, in the order of their turns.
                items:
                  type: object
                  description: A Job's place in a pool, or in its queue.
                  properties:
                    job:
                      type: string
                      description: The Job.
                    since:
                      type: string
                      description: When it last started an engine, or when it began to wait.
                      format: date-time
                  required: *id001
            default:
              observedGeneration: -1
        required:
        - spec
