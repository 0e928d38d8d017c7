# No image is published yet. Build one with make push.
image: localhost/hangar:dev
imagePullSecrets: []
replicas: 1

# The manager's flags. See docs/manager.md.
defaultEngine: Builtin
kamajiProviderNamespace: kamaji-system
imageMirror: ""
maxConcurrentRollouts: 3
watchNamespace: ""
watchFilter: ""
featureGates: {}
extraArgs: []

resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
affinity: {}
tolerations:
- {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}

# For a second release, in another namespace, with another watchFilter or watchNamespace. It uses the first one's CRDs, roles and policies.
furtherShard: false

# The CRDs are upgraded with the chart, and stay when it is uninstalled.
crds:
  install: true

# The service account of the kubeadm bootstrap provider, which must be able to read control planes.
kubeadmBootstrap:
  namespace: capi-kubeadm-bootstrap-system
  serviceAccount: capi-kubeadm-bootstrap-manager

# Has the Prometheus operator scrape the manager. See docs/monitoring.md.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# The rules in alerts.yaml. They need the ServiceMonitor.
prometheusRule:
  enabled: false
  labels: {}

# One PodMonitor for every cluster's API servers.
tenantMonitor:
  enabled: false
  interval: 60s
  # It must be no longer than the interval.
  scrapeTimeout: 30s
  # A regular expression for the names of the metrics to store. Empty stores all.
  keep: ""
  # A scrape with more series than this fails.
  sampleLimit: 200000
  labels: {}
