# One image serves the operator and its engines. Build it from the Dockerfile, and push it to your registry.
image:
  repository: localhost/headrace
  # Left empty, it is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Engines use them too, so each namespace with Jobs needs its own copy.
  pullSecrets: []

# One replica holds the Lease and reconciles; the others stand by.
replicaCount: 2

# The namespaces to serve, which must exist. Left empty, it is all of them.
watchNamespaces: []

# Instead, serve the namespaces labelled headrace.dev/shard=THIS. The shard `default` takes unlabelled ones too.
shard: ""

# The hosts that alerts and lineage may go to, each as HOST or HOST:PORT, with * for anything. Left empty, it is all.
# For example: [hooks.slack.com, "alertmanager.*.svc:9093"]
allowedHosts: []

# What a Job's podTemplate may give an engine. In a list of names, * stands for anything.
enginePolicy:
  # As NAMESPACE/NAME, besides the Job's own. For example: [shop/lake-writer, "*/cloud-reader"]
  serviceAccounts: []
  # Besides the operator's own. For example: ["registry.example.com/*"]
  images: ["*"]
  # Folders of the node that may be mounted, with all below them.
  hostPaths: []
  # Inline volumes that reach beyond the namespace, such as nfs or csi. A claim needs no entry.
  volumeTypes: []
  priorityClasses: []
  runtimeClasses: []
  # hostNetwork, hostPID, hostIPC, host ports, and probes that name a host.
  hostNamespaces: false
  # Whatever in a securityContext the restricted Pod Security level refuses, such as root.
  privileged: false
  # nodeName, and tolerating every taint or the control plane's.
  anyNode: false

# How many resources are reconciled at once.
workers: 8

# DEBUG, INFO, WARNING or ERROR.
logLevel: INFO

# Lets git hosts announce a push to a GitSource. Route only this Service from outside, and add TLS there.
webhook:
  enabled: true
  service:
    type: ClusterIP
    port: 80
    annotations: {}

# The read-only web page. It asks for a Kubernetes token and reads with that, so it needs no rights of its own.
# It speaks plain HTTP: reach it with `kubectl port-forward`, or put TLS in front.
web:
  enabled: true
  service:
    type: ClusterIP
    port: 80
    annotations: {}

# The first two need the Prometheus Operator's CRDs. With `labels`, your Prometheus or Grafana selects them.
monitoring:
  # Scrapes the operator and the engines.
  podMonitor:
    enabled: false
    interval: 30s
    # Of several shards, leave this on in one, or each engine is scraped by all.
    engines: true
    labels: {}
  # A PrometheusRule with the alerts of files/alerts.yaml.
  rules:
    enabled: false
    labels: {}
  # A ConfigMap with files/dashboard.json, for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

crds:
  # Only one release in a cluster can own the CRDs: turn this off in the others.
  install: true

rbac:
  # The operator's own roles and bindings.
  create: true
  # Let the built-in view, edit and admin roles cover Headrace's resources.
  aggregate: true
  # A role for those on call, and the admission policy that limits it. It needs aggregate, and Kubernetes 1.30.
  onCall: true

serviceAccount:
  create: true
  # Left empty, it is the name of the Deployment.
  name: ""
  annotations: {}

resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    memory: 1Gi

# With these two, the pods meet the restricted Pod Security level.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podLabels: {}
podAnnotations: {}
extraEnv: []
nodeSelector: {}
tolerations: []
# Left empty, the replicas prefer different nodes.
affinity: {}
priorityClassName: ""
