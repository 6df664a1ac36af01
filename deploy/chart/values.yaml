image:
  repository: slugline
  # A pod pulls TAG-cpu, or TAG-cuda if it has GPUs. Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

# Any key of docs/reference/settings.md, nested as in slugline.toml.
settings:
  kafka:
    bootstrap_servers: ""
    input_topic: news.headlines
  redis: {}
  store: {}
  worker:
    grace_seconds: 15
    http_port: 9400
  trainer:
    http_port: 9400
  serve:
    port: 8000
  console:
    port: 8080

# Settings to take from existing Secrets, as `password: {name: SECRET, key: KEY}`. One whose name
# ends in _file is mounted.
secrets:
  kafka: {}
  redis: {}
  serve: {}
  console: {}

# An existing ReadWriteMany claim, for a directory store. For S3, set settings.store.url instead.
storeClaim: ""

# For every pod, such as to give it AWS credentials.
serviceAccountName: ""
env: []
envFrom: []

# Runs `create-topics` before each install and upgrade.
topics:
  create: true
  partitions: 12

worker:
  # Ignored with autoscaling.
  replicas: 2
  gpus: 0
  # With no GPUs, pull TAG-serving, the small image without torch, instead of TAG-cpu.
  servingOnly: false
  # A worker starts as many threads as its CPU limit.
  defaultResources: &servingResources
    # GKE Autopilot evicts a pod that writes more than it requests, and by default that is 1Gi.
    requests: {cpu: 2, memory: 1Gi, ephemeral-storage: 4Gi}
    limits: {cpu: 2, memory: 2Gi}
  # With GPUs, these replace the default cores and memory, so that each GPU gets its processes.
  perGpu: &perGpu {cpuRequest: 2, cpuLimit: 4, memoryGi: 8}
  # Each request or limit here overrides the one from above.
  resources: {}
  # k3s needs `nvidia` here for a pod with GPUs.
  runtimeClassName: ""
  maxUnavailable: 1
  nodeSelector: {}
  tolerations: []
  affinity: {}

trainer:
  replicas: 1
  gpus: 0
  defaultResources:
    # For the backbone, snapshots and checkpoints. Autopilot's general-purpose pods allow no more.
    requests: {cpu: 2, memory: 4Gi, ephemeral-storage: 10Gi}
    limits: {cpu: 4, memory: 8Gi}
  resources: {}
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# HTTP classification. It needs secrets.serve.token. The other keys are as for workers.
serve:
  enabled: false
  replicas: 2
  gpus: 0
  servingOnly: false
  defaultResources: *servingResources
  perGpu: *perGpu
  resources: {}
  runtimeClassName: ""
  maxUnavailable: 1
  nodeSelector: {}
  tolerations: []
  affinity: {}

# It needs secrets.console.tokens, or settings.console.identity_header behind a proxy.
console:
  enabled: false
  replicas: 1
  # It loads two models to run the gate.
  defaultResources:
    requests: {cpu: 500m, memory: 2Gi, ephemeral-storage: 4Gi}
    limits: {cpu: 2, memory: 4Gi}
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Needs KEDA 2.15 or later.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 6
  lagPerReplica: 10000
  # With AWS_MSK_IAM, KEDA uses its operator's role, unless you add a roleArn or an identityOwner.
  podIdentity: {provider: aws}

monitoring:
  # PodMonitors and the alerts. Needs the Prometheus Operator.
  enabled: false
  # Those by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's sidecar. One serves every release.
  dashboard: false
