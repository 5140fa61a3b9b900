{{- if .Values.crds.install }}
# Written by `make generate` from operator/headrace/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.headrace.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: headrace.dev
  scope: Namespaced
  names:
    kind: Job
    listKind: JobList
    plural: jobs
    singular: job
    shortNames:
    - hjob
    categories:
    - headrace
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Pipeline
      type: string
      jsonPath: .spec.pipeline.name
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: In
      type: integer
      jsonPath: .status.records.in
    - name: Out
      type: integer
      jsonPath: .status.records.out
    - name: Errors
      type: integer
      jsonPath: .status.records.errors
    - name: Guarantee
      type: string
      jsonPath: .status.guarantee
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.instances
        statusReplicasPath: .status.instances
        labelSelectorPath: .status.selector
    schema:
      openAPIV3Schema:
        type: object
        description: Runs one pipeline version with parameters, as engine pods, or runs a task.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: What to run, and when.
            properties:
              pipeline:
                type: object
                description: The pipeline to run.
                properties:
                  name:
                    type: string
                    description: A Pipeline in this namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  version:
                    x-kubernetes-int-or-string: true
                    description: A version number or digest to stay on. Left out, the Job follows the latest.
                required:
                - name
              task:
                type: object
                description: A program to run, in place of a pipeline.
                properties:
                  image:
                    type: string
                    description: The container image. Only a cluster uses it.
                    maxLength: 1024
                    pattern: ^\S+$
                  command:
                    type: array
                    description: The program and its arguments. Left out, the image's own command runs.
                    items:
                      type: string
                  env:
                    type: array
                    description: More environment variables.
                    items:
                      type: object
                      description: An environment variable.
                      properties:
                        name:
                          type: string
                          description: Its name.
                          maxLength: 253
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        value:
                          type: string
                          description: Its text. No secret belongs here.
                      required:
                      - name
                      - value
                    maxItems: 500
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                  reads:
                    type: array
                    description: What it reads.
                    items:
                      type: object
                      description: A Connection that a task reads from and, with path or table, the data in it.
                      properties:
                        connection:
                          type: string
                          description: A Connection in this namespace. The task gets its variables.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        path:
                          type: string
                          maxLength: 1024
                          description: A folder or file within it.
                        schema:
                          type: string
                          maxLength: 253
                          minLength: 1
                          description: The schema of the table.
                        table:
                          type: string
                          maxLength: 253
                          minLength: 1
                          description: A table within it.
                        columns:
                          type: array
                          description: The columns that it needs. Left out, it may need any.
                          items:
                            type: string
                            maxLength: 253
                            minLength: 1
                        usedBy:
                          type: array
                          description: What needs them, such as the names of dbt models.
                          items:
                            type: string
                            maxLength: 253
                            minLength: 1
                        columnUsers:
                          type: array
                          description: For each column that only some of usedBy need, which those are.
                          items:
                            type: object
                            description: The parts of a task that need one column.
                            properties:
                              column:
                                type: string
                                description: A column that the task needs.
                                maxLength: 253
                                minLength: 1
                              usedBy:
                                type: array
                                description: What needs it.
                                items:
                                  type: string
                                  maxLength: 253
                                  minLength: 1
                                minItems: 1
                            required:
                            - column
                            - usedBy
                      required:
                      - connection
                      x-kubernetes-validations:
                      - message: give path, or schema and table, but not both
                        rule: '!has(self.path) || !(has(self.schema) || has(self.table))'
                      - message: schema needs table
                        rule: '!has(self.schema) || has(self.table)'
                    maxItems: 1000
                  writes:
                    type: array
                    description: What it writes.
                    items:
                      type: object
                      description: A Connection that a task uses and, with path or table, the data in it.
                      properties:
                        connection:
                          type: string
                          description: A Connection in this namespace. The task gets its variables.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        path:
                          type: string
                          maxLength: 1024
                          description: A folder or file within it.
                        schema:
                          type: string
                          maxLength: 253
                          minLength: 1
                          description: The schema of the table.
                        table:
                          type: string
                          maxLength: 253
                          minLength: 1
                          description: A table within it.
                      required:
                      - connection
                      x-kubernetes-validations:
                      - message: give path, or schema and table, but not both
                        rule: '!has(self.path) || !(has(self.schema) || has(self.table))'
                      - message: schema needs table
                        rule: '!has(self.schema) || has(self.table)'
                    maxItems: 1000
                  usesDate:
                    type: boolean
                    description: 'False if it never reads the run''s date, so that no date can be missed. Default:
                      true.'
                required:
                - image
              state:
                type: string
                description: 'Stopped drains the Job. Default: Running.'
                enum:
                - Running
                - Stopped
              parameters:
                type: object
                description: Values for the pipeline's parameters.
                x-kubernetes-preserve-unknown-fields: true
              instances:
                type: integer
                description: 'How many engines share the input. Default: 1.'
                maximum: 128
                minimum: 0
                default: 1
              schedule:
                type: object
                description: Start a run at each tick.
                properties:
                  cron:
                    type: string
                    description: A five-field cron expression.
                    maxLength: 200
                  timeZone:
                    type: string
                    description: 'An IANA time zone. Default: UTC.'
                    maxLength: 64
                  concurrencyPolicy:
                    type: string
                    description: 'At a tick during a run, Forbid lets the run end and Replace ends it. Default:
                      Forbid.'
                    enum:
                    - Forbid
                    - Replace
                required:
                - cron
              after:
                type: array
                description: Start a run when these Jobs have succeeded, for their date.
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                maxItems: 100
              pool:
                type: object
                description: Limits how many Jobs of a group run at once.
                properties:
                  name:
                    type: string
                    description: The same for all Jobs of the pool, in this namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  limit:
                    type: integer
                    description: How many of them may run at once. If they differ, the least counts.
                    minimum: 1
                required:
                - name
                - limit
              runToken:
                type: string
                maxLength: 253
                description: Change it to run again.
              resetToken:
                type: string
                maxLength: 253
                description: Change it to forget all offsets and start over, once.
              resetTables:
                type: object
                additionalProperties:
                  type: string
                description: A token for each schema.table. Change one to sync that table anew, once.
              discardOffsets:
                type: array
                description: Orphaned offsets to give up, each as the Stalled condition names it.
                items:
                  type: string
                  maxLength: 128
              retry:
                type: object
                description: Back-off and limit for failures.
                properties:
                  limit:
                    type: integer
                    minimum: 0
                    description: Failures in a row that are retried, whatever their cause. By default 3 that are
                      not an outage, or any number for a continuous Job.
                  for:
                    type: string
                    maxLength: 32
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                    description: How long an outage is retried, such as a server that is away or refuses the password.
                      By default 1h, or without end for a continuous Job or with a limit.
                  backoff:
                    type: string
                    description: 'The first wait, doubled after each failure. Default: 1s.'
                    maxLength: 32
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                  maxBackoff:
                    type: string
                    description: 'The longest wait. Default: 5m.'
                    maxLength: 32
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
              timeout:
                type: string
                maxLength: 32
                pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                description: How long one attempt at a run may take before it fails with TimedOut.
              checkpointInterval:
                type: string
                description: 'How often output is committed and offsets are stored. At least 1s. Default: 5s.'
                maxLength: 32
                pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
              rollout:
                type: object
                description: Puts each new version on probation.
                properties:
                  probation:
                    type: string
                    description: 'How long a new version must run without a crash or a breach of an SLA. Default:
                      10m.'
                    maxLength: 32
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                  autoRollback:
                    type: boolean
                    description: 'On either, go back to the last good version. Default: true.'
              stateStore:
                type: object
                description: Holds large state, and lets a rebuilt cluster resume.
                properties:
                  connection:
                    type: string
                    description: A volume or s3 Connection.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  path:
                    type: string
                    description: 'The folder within it. Default: headrace-state.'
                required:
                - connection
              backfill:
                type: object
                description: Runs as of a past date. `headrace backfill` makes such Jobs.
                properties:
                  date:
                    type: string
                    description: The value of ${run.date}.
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}$
                  scheduledTime:
                    type: string
                    description: The value of ${run.scheduledTime}.
                    format: date-time
                required:
                - date
                - scheduledTime
              podTemplate:
                type: object
                description: Merged into each engine pod. Its container is named engine.
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: give exactly one of pipeline and task
              rule: has(self.pipeline) != has(self.task)
          status:
            type: object
            description: How the Job is doing.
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
              phase:
                type: string
                description: 'The state of the current or latest run. Default: Pending.'
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Stopped
              version:
                type: integer
                description: The pipeline version that runs, or last ran.
              records:
                type: object
                description: Committed totals over all runs.
                properties:
                  in:
                    type: integer
                    description: 'Read by origins, unparsable records included. Default: 0.'
                  out:
                    type: integer
                    description: 'Written by destinations, other than from error lanes. Default: 0.'
                  errors:
                    type: integer
                    description: 'Refused by a stage, whether routed or discarded. Default: 0.'
              guarantee:
                type: string
                enum:
                - ExactlyOnce
                - AtLeastOnce
                - BestEffort
                description: That of the weakest stage.
              instances:
                type: integer
                description: 'How many engines are alive. Default: 0.'
              selector:
                type: string
                description: Selects the engine pods, for autoscalers.
              service:
                type: object
                description: Where senders reach a Job that listens.
                properties:
                  name:
                    type: string
                    description: Its name.
                  ports:
                    type: array
                    description: Its ports.
                    items:
                      type: object
                      description: A port that the engines listen on.
                      properties:
                        port:
                          type: integer
                          description: Its number, which is the same on the Service.
                        protocol:
                          type: string
                          description: 'Its protocol. Default: TCP.'
                          enum:
                          - TCP
                          - UDP
                      required:
                      - port
                required:
                - name
                - ports
              runs:
                type: array
                description: Recent runs, newest first.
                items:
                  type: object
                  description: One run of a Job.
                  properties:
                    id:
                      type: string
                      description: The value of ${run.id}.
                    trigger:
                      type: string
                      description: What started it.
                    phase:
                      type: string
                      description: How far it is.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Failed
                      - Stopped
                    version:
                      type: integer
                      description: The pipeline version that it last ran.
                    startedAt:
                      type: string
                      description: When it started.
                      format: date-time
                    finishedAt:
                      type: string
                      format: date-time
                      description: When it ended.
                    records:
                      type: object
                      description: Its committed counts.
                      properties:
                        in:
                          type: integer
                          description: 'Read by origins, unparsable records included. Default: 0.'
                        out:
                          type: integer
                          description: 'Written by destinations, other than from error lanes. Default: 0.'
                        errors:
                          type: integer
                          description: 'Refused by a stage, whether routed or discarded. Default: 0.'
                    message:
                      type: string
                      description: Why it failed or stopped.
                    resumes:
                      type: integer
                      description: How often it was resumed after it failed.
                    resumedAt:
                      type: string
                      format: date-time
                      description: When that last happened.
                  required:
                  - id
                  - trigger
                  - phase
                  - startedAt
              failures:
                type: array
                description: Instances that failed and have not recovered.
                items:
                  type: object
                  description: The latest failure of one instance.
                  properties:
                    instance:
                      type: integer
                      description: Counts from 0.
                    epoch:
                      type: integer
                      description: The epoch of the engine that failed.
                    runId:
                      type: string
                      description: The run that it failed in.
                    attempt:
                      type: string
                      description: Identifies the spec and version. When they change, the count restarts.
                    count:
                      type: integer
                      description: Failures in a row.
                    outages:
                      type: integer
                      description: How many of those were an outage.
                    since:
                      type: string
                      format: date-time
                      description: When the first of them happened.
                    secrets:
                      type: string
                      description: Identifies the versions of the Job's Secrets. A change resumes the run.
                    recordsIn:
                      type: integer
                      description: What the instance had committed. Committing more ends the row.
                    reason:
                      type: string
                      description: The cause, as one CamelCase word.
                    stage:
                      type: string
                      description: The stage that failed, if one did.
                    message:
                      type: string
                      description: 'The cause, for people. Default: .'
                    external:
                      type: boolean
                      description: The cause lies outside the pipeline version.
                    retryAt:
                      type: string
                      format: date-time
                      description: When it starts again, unless it will not.
                  required:
                  - instance
                  - epoch
                  - runId
                  - attempt
                  - count
                  - recordsIn
                  - reason
              requests:
                type: array
                description: What has become of requests for repairs.
                items:
                  type: object
                  description: What has become of a request.
                  properties:
                    id:
                      type: string
                      description: The end of its annotation's name.
                    digest:
                      type: string
                      description: Identifies its text.
                    state:
                      type: string
                      description: How far it is.
                      enum:
                      - Waiting
                      - Running
                      - Done
                      - Failed
                      - Refused
                    message:
                      type: string
                      description: 'The same, for people. Default: .'
                    since:
                      type: string
                      description: When the operator first saw it.
                      format: date-time
                    backfill:
                      type: object
                      description: The progress of a backfill.
                      properties:
                        steps:
                          type: integer
                          description: How many steps it has.
                        done:
                          type: integer
                          description: 'How many of the first steps are done. Default: 0.'
                        plan:
                          type: string
                          description: 'Identifies the Jobs and their order. Default: .'
                        loaded:
                          type: string
                          description: 'Identifies the runs of those steps. Default: .'
                        rebuilt:
                          type: string
                          description: 'The same, up to the latest Job that ran once. Default: .'
                      required:
                      - steps
                  required:
                  - id
                  - digest
                  - state
                  - since
              warnings:
                type: array
                description: What the run noticed that is not an error.
                items:
                  type: string
              drained:
                type: boolean
                description: 'Once stopped: whether its engines committed all that they had read.'
              schedule:
                type: object
                description: Where the schedule stands.
                properties:
                  expression:
                    type: string
                    description: The cron expression and time zone in force.
                  since:
                    type: string
                    description: When they were set. Earlier ticks start no run.
                    format: date-time
                  nextTick:
                    type: string
                    format: date-time
                    description: The next tick.
                required:
                - expression
                - since
              pool:
                type: object
                description: Where it stands in its pool, while it waits or runs.
                properties:
                  name:
                    type: string
                    description: The pool.
                  waitingSince:
                    type: string
                    format: date-time
                    description: When it joined the queue, if it waits.
                  admittedAt:
                    type: string
                    format: date-time
                    description: When it got its place, if it has one.
                required:
                - name
              rollout:
                type: object
                description: How the newest version has fared.
                properties:
                  pipeline:
                    type: string
                    description: The Pipeline whose versions these are.
                  version:
                    type: integer
                    description: That version.
                  state:
                    type: string
                    description: The verdict so far.
                    enum:
                    - Probation
                    - Passed
                    - Failed
                    - RolledBack
                  lastGood:
                    type: integer
                    description: The version to go back to.
                  since:
                    type: string
                    format: date-time
                    description: When the probation began to count.
                  cause:
                    type: string
                    description: Why the version failed.
                  attempt:
                    type: string
                    description: Identifies the spec with which it was rolled back.
                required:
                - pipeline
                - version
                - state
              restartHash:
                type: string
                description: Identifies what the engines last ran.
              secrets:
                type: string
                description: Identifies the versions of the Secrets that the engines started with.
              accepted:
                type: array
                description: The digests of the versions that it has taken, oldest first. Going back to one is a
                  rollback, which is held up only if it unmasks a column.
                items:
                  type: string
              acceptedParameters:
                type: object
                description: The parameters that it has taken, with which new ones are compared.
                x-kubernetes-preserve-unknown-fields: true
              initialTokens:
                type: array
                items:
                  type: string
                description: 'Until the first run: the runToken and resetToken that the Job began with.'
            default:
              observedGeneration: -1
        required:
        - spec
        x-kubernetes-validations:
        - message: the name is used as a label value, so it may have at most 63 characters
          rule: size(self.metadata.name) <= 63
{{- end }}
