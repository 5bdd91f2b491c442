image:
  repository: ""  # required: build deploy/image/Dockerfile, and push it
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the text of your guardband.yaml, as in --set-file rules=guardband.yaml.
# The chart adds `store` and `listen`, and `tokens` unless the file has its own.
rules: ""

# The keys of one Secret become the variables that ${...} reads. It needs STORE_URL for PostgreSQL,
# and INGEST_TOKEN, READ_TOKEN and ADMIN_TOKEN for the chart's `tokens`. Give one of these two.
existingSecret: ""
secrets: {}

# postgresql: a fleet. sqlite: one replica on a volume, which outlasts `helm uninstall`.
store: postgresql
replicas: 2  # under postgresql
# Under postgresql: the node's disk that each Pod may use for each source with an `id`. 4096 holds about
# 20 million events that wait for a label. Raise the request for ephemeral-storage with it.
cacheMiB: 4096
volume:  # under sqlite; it also holds the cache, and about 30 million waiting events fit in 10Gi
  size: 10Gi
  storageClass: ""

# What guardband may do, by namespace. With nothing here, its Pods get no Kubernetes token.
#   ml: {scale: [chat-v1, chat-v2], createJobs: true}
rbac: {}

ipv6: false  # listen on IPv6 as well
serviceAccountAnnotations: {}

# For the Prometheus Operator.
monitoring:
  serviceMonitor: false
  interval: 30s
  tokenKey: READ_TOKEN  # in the Secret
  alerts: ""  # --set-file monitoring.alerts=deploy/prometheus/rules.yaml
  labels: {}  # what your Prometheus selects monitors and rules by

resources:
  requests: {cpu: 250m, memory: 1Gi, ephemeral-storage: 4Gi}
  limits: {memory: 2Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
nodeSelector: {}
tolerations: []
extraVolumes: []
extraVolumeMounts: []
