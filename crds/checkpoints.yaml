# Written by `make generate` from operator/headrace/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: checkpoints.headrace.dev
spec:
  group: headrace.dev
  scope: Namespaced
  names:
    kind: Checkpoint
    listKind: CheckpointList
    plural: checkpoints
    singular: checkpoint
    shortNames:
    - hckpt
    categories:
    - headrace
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Job
      type: string
      jsonPath: .spec.job
    - name: Instance
      type: integer
      jsonPath: .spec.instance
    - name: Epoch
      type: integer
      jsonPath: .spec.epoch
    - name: Progress
      type: string
      jsonPath: .spec.state.progress
    - name: Stored
      type: date
      jsonPath: .spec.state.time
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Offsets, totals and epoch of one Job instance. It outlives its Job.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: The operator's grant and the engine's state.
            properties:
              formatVersion:
                type: integer
                description: 'The version of the format of its state. Default: 1.'
              id:
                type: string
                description: The same in all of a Job's Checkpoints. It marks their output.
              job:
                type: string
                description: The Job.
              jobUid:
                type: string
                description: The UID of the Job that holds the grant.
              instance:
                type: integer
                description: Counts from 0.
              instances:
                type: integer
                description: How many instances share the input under this grant.
              epoch:
                type: integer
                description: The only epoch that may write. Unique within the Job, and it never falls.
              run:
                type: object
                description: The current or latest run.
                properties:
                  id:
                    type: string
                    description: The value of ${run.id}.
                  trigger:
                    type: string
                    description: What started it.
                  firstEpoch:
                    type: integer
                    description: 'An origin with read: All ignores offsets of earlier epochs.'
                  startedAt:
                    type: string
                    description: When it started.
                    format: date-time
                  scheduledTime:
                    type: string
                    description: 'The value of ${run.scheduledTime}: its tick, or its start.'
                    format: date-time
                  date:
                    type: string
                    description: 'The value of ${run.date}: that day, in the schedule''s time zone.'
                  token:
                    type: string
                    description: The runToken that it consumed.
                  spentTokens:
                    type: array
                    description: Digests of the runTokens before that one.
                    items:
                      type: string
                  requests:
                    type: array
                    description: The ids of requests that it or a run before consumed.
                    items:
                      type: string
                  after:
                    type: object
                    additionalProperties:
                      type: string
                    description: For each Job in after, the run that it consumed.
                  tick:
                    type: string
                    format: date-time
                    description: The latest tick that a run has consumed.
                  previousSuccess:
                    type: string
                    description: The latest earlier run that succeeded.
                  lastSuccess:
                    type: object
                    description: That run, for the Jobs that follow.
                    properties:
                      id:
                        type: string
                        description: The run.
                      startedAt:
                        type: string
                        description: When it started.
                        format: date-time
                      finishedAt:
                        type: string
                        description: When it ended.
                        format: date-time
                      roots:
                        type: array
                        description: The runs that it goes back to, or else itself.
                        items:
                          type: object
                          description: A run of a Job that has dates of its own, because it has a schedule or follows
                            no other.
                          properties:
                            job:
                              type: string
                              description: That Job.
                            epoch:
                              type: integer
                              description: The run's first epoch.
                            tick:
                              type: string
                              format: date-time
                              description: The latest tick that the Job had reached.
                            scheduledTime:
                              type: string
                              description: The run's ${run.scheduledTime}.
                              format: date-time
                            date:
                              type: string
                              description: The run's ${run.date}.
                          required: &id001
                          - job
                          - epoch
                          - scheduledTime
                          - date
                      previous:
                        type: string
                        description: The success before it.
                    required:
                    - id
                    - startedAt
                    - finishedAt
                    - roots
                  roots:
                    type: array
                    items:
                      type: object
                      description: A run of a Job that has dates of its own, because it has a schedule or follows
                        no other.
                      properties:
                        job:
                          type: string
                          description: That Job.
                        epoch:
                          type: integer
                          description: The run's first epoch.
                        tick:
                          type: string
                          format: date-time
                          description: The latest tick that the Job had reached.
                        scheduledTime:
                          type: string
                          description: The run's ${run.scheduledTime}.
                          format: date-time
                        date:
                          type: string
                          description: The run's ${run.date}.
                      required: *id001
                    description: The runs that it goes back to through after. It has the date of the first. Release
                      0.1.0 stored no list.
                  lost:
                    type: array
                    description: Earlier dates that need a backfill.
                    items:
                      type: object
                      description: A range of dates or ticks that the Job has passed without a success.
                      properties:
                        first:
                          type: object
                          description: The first of them.
                          properties:
                            date:
                              type: string
                              description: The value of ${run.date}.
                              pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}$
                            scheduledTime:
                              type: string
                              description: The value of ${run.scheduledTime}.
                              format: date-time
                          required: &id002
                          - date
                          - scheduledTime
                        last:
                          type: object
                          description: The last of them.
                          properties:
                            date:
                              type: string
                              description: The value of ${run.date}.
                              pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}$
                            scheduledTime:
                              type: string
                              description: The value of ${run.scheduledTime}.
                              format: date-time
                          required: *id002
                        noticedAt:
                          type: string
                          description: When a run for a later one began.
                          format: date-time
                      required:
                      - first
                      - last
                      - noticedAt
                required:
                - id
                - trigger
                - firstEpoch
                - startedAt
                - scheduledTime
                - date
              reset:
                type: object
                description: The latest reset.
                properties:
                  token:
                    type: string
                    description: Its text.
                  spentTokens:
                    type: array
                    description: Digests of the resetTokens before it.
                    items:
                      type: string
                  epoch:
                    type: integer
                    description: 'Offsets of earlier epochs no longer count. Default: 0.'
              state:
                type: object
                description: What the engine stored.
                properties:
                  epoch:
                    type: integer
                    description: 'The epoch that stored it. Default: 0.'
                  sequence:
                    type: integer
                    description: 'Rises with each write, across epochs. Default: 0.'
                  time:
                    type: string
                    format: date-time
                    description: When it was stored.
                  instances:
                    type: integer
                    description: 'How many instances shared the input. Default: 1.'
                  runId:
                    type: string
                    description: The run that it belongs to.
                  progress:
                    type: string
                    description: 'How far this instance is with that run. Default: Reading.'
                    enum:
                    - Reading
                    - Committing
                    - Done
                  records:
                    type: object
                    description: The counts of that run.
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
                  totals:
                    type: object
                    description: The counts of all runs.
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
                  stages:
                    type: object
                    additionalProperties:
                      type: object
                      description: What one stage has done in a run.
                      properties:
                        records:
                          type: object
                          description: What entered it, left it and failed in it.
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
                        rate:
                          type: number
                          description: 'Records that left it each second, over about 30 s. Default: 0.'
                    description: That run's counts, by stage name.
                  metrics:
                    type: object
                    additionalProperties:
                      type: object
                      additionalProperties:
                        type: number
                    description: That run's own metrics, by stage.
                  lastError:
                    type: object
                    description: The latest refusal of a record.
                    properties:
                      stage:
                        type: string
                        description: The stage.
                      code:
                        type: string
                        description: The cause, as one CamelCase word.
                      message:
                        type: string
                        description: The cause, for people.
                      time:
                        type: string
                        description: When.
                        format: date-time
                    required:
                    - stage
                    - code
                    - message
                    - time
                  history:
                    type: array
                    description: Earlier totals, oldest first, thinned with age.
                    items:
                      type: object
                      description: The totals at one moment.
                      properties:
                        time:
                          type: string
                          description: When.
                          format: date-time
                        totals:
                          type: object
                          description: The totals then.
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
                      required:
                      - time
                      - totals
                  deliveredAt:
                    type: string
                    format: date-time
                    description: When output was last committed.
                  lagSeconds:
                    type: number
                    description: The age of the oldest unread input.
                  warnings:
                    type: array
                    description: What the run noticed that is not an error.
                    items:
                      type: string
                  skipped:
                    type: array
                    description: Why origins leave out some of their input for now.
                    items:
                      type: string
                  leftBehind:
                    type: array
                    description: What stays in sources if the Job is deleted.
                    items:
                      type: string
                  sources:
                    type: object
                    additionalProperties:
                      type: object
                      description: A stored value. Of several for one split, in a Job's Checkpoints, the highest
                        epoch counts.
                      properties:
                        epoch:
                          type: integer
                          description: The epoch that wrote it.
                        value:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          description: In the stage type's own form.
                      required: &id003
                      - epoch
                    description: What each origin's offsets refer to.
                  hiddenOffsets:
                    type: array
                    description: The origins whose offsets hold a value that a mask or a drop covers.
                    items:
                      type: string
                  layouts:
                    type: object
                    additionalProperties:
                      type: object
                      description: A stored value. Of several for one split, in a Job's Checkpoints, the highest
                        epoch counts.
                      properties:
                        epoch:
                          type: integer
                          description: The epoch that wrote it.
                        value:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          description: In the stage type's own form.
                      required: *id003
                    description: What each processor's state depends on.
                  delivery:
                    type: object
                    description: What ran, and what it wrote.
                    properties:
                      epoch:
                        type: integer
                        description: 'The epoch that stored it. Default: 0.'
                      jobUid:
                        type: string
                        description: The UID of the Job that ran.
                      digest:
                        type: string
                        description: 'Identifies the stages and their inputs. Default: .'
                      version:
                        type: string
                        description: 'The stages and parameters, as JSON in zlib and Base64. Default: .'
                      tables:
                        type: string
                        description: 'What each destination has written, in the same form. Default: .'
                      resetTables:
                        type: object
                        additionalProperties:
                          type: string
                        description: The latest token of each table.
                      spentTokens:
                        type: array
                        description: Digests of the tokens before those.
                        items:
                          type: string
                  load:
                    type: string
                    description: That run's datasets, files and bookmarks, as JSON in zlib and Base64.
                  hasPending:
                    type: boolean
                    description: 'Whether the payload holds commits to finish. Default: false.'
                  payload:
                    type: object
                    description: The payload, while it is small.
                    properties:
                      stages:
                        type: object
                        additionalProperties:
                          type: object
                          description: What one origin has read.
                          properties:
                            splits:
                              type: object
                              additionalProperties:
                                type: object
                                description: A stored value. Of several for one split, in a Job's Checkpoints, the
                                  highest epoch counts.
                                properties:
                                  epoch:
                                    type: integer
                                    description: The epoch that wrote it.
                                  value:
                                    x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    description: In the stage type's own form.
                                required: *id003
                              description: The offset in each split of the input.
                            memory:
                              type: object
                              description: 'What belongs to no split: an inferred schema.'
                              properties:
                                epoch:
                                  type: integer
                                  description: The epoch that wrote it.
                                value:
                                  x-kubernetes-preserve-unknown-fields: true
                                  nullable: true
                                  description: In the stage type's own form.
                              required: *id003
                        description: Offsets, by stage name.
                      state:
                        type: object
                        additionalProperties:
                          type: object
                          description: A stored value. Of several for one split, in a Job's Checkpoints, the highest
                            epoch counts.
                          properties:
                            epoch:
                              type: integer
                              description: The epoch that wrote it.
                            value:
                              x-kubernetes-preserve-unknown-fields: true
                              nullable: true
                              description: In the stage type's own form.
                          required: *id003
                        description: What stages remember, in Base64, by name.
                      pending:
                        type: array
                        description: Commits that recovery must finish.
                        items:
                          type: object
                          description: Output that is staged and checkpointed, and must now be published.
                          properties:
                            stage:
                              type: string
                              description: The destination.
                            type:
                              type: string
                              description: Its type when it staged the output.
                            config:
                              type: object
                              description: Its options at that time.
                              x-kubernetes-preserve-unknown-fields: true
                            staged:
                              x-kubernetes-preserve-unknown-fields: true
                              nullable: true
                              description: What to publish, in the stage type's own form.
                          required:
                          - stage
                          - type
                          - config
                          - staged
                  packed:
                    type: string
                    description: The payload as JSON in zlib and Base64.
                  blob:
                    type: string
                    description: The payload's name in the stateStore.
              credentials:
                type: array
                items:
                  type: object
                  description: The latest value of a credential that rotates, such as an OAuth refresh token.
                  properties:
                    secret:
                      type: string
                      description: Where its first value is, as SECRET/KEY.
                    encrypted:
                      type: string
                      description: In AES-GCM and Base64. The key is derived from the first value.
                    renewal:
                      type: object
                      description: A renewal that has not ended.
                      properties:
                        instance:
                          type: integer
                          description: The engine's instance.
                        epoch:
                          type: integer
                          description: Its epoch.
                        id:
                          type: string
                          description: Tells its renewals apart.
                      required:
                      - instance
                      - epoch
                      - id
                  required:
                  - secret
                  - encrypted
                description: 'In instance 0: what engines keep of credentials. A reset leaves them.'
            required:
            - id
            - job
            - instance
            - instances
            - epoch
            - run
        required:
        - spec
