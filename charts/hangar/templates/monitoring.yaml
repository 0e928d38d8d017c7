{{- /* All that needs the Prometheus operator's CRDs is in this file, so that it can be rendered alone beside another install. */}}
{{- $isInsecure := or (has "--insecure-diagnostics" .Values.extraArgs) (has "--insecure-diagnostics=true" .Values.extraArgs) }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: hangar
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
  endpoints:
  - port: metrics
    honorLabels: true
    interval: {{ .Values.serviceMonitor.interval | quote }}
    {{- if not $isInsecure }}
    scheme: https
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    # The manager signs its own certificate as it starts.
    tlsConfig: {insecureSkipVerify: true}
    {{- end }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
{{- $rules := .Files.Get "alerts.yaml" | replace `service="hangar-metrics"` (printf `service="hangar-metrics", namespace=%q` .Release.Namespace) | fromYaml }}
{{- /* The first group covers the clusters of every shard, and the last is about this manager. */}}
{{- if .Values.furtherShard }}
{{- $_ := set $rules "groups" (list (last $rules.groups)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: hangar
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.prometheusRule.labels }}
spec: {{ toJson $rules }}
{{- end }}

{{- if (.Values.tenantMonitor).enabled }}
{{- if $isInsecure }}
{{- fail "tenantMonitor.enabled cannot be used with --insecure-diagnostics: the manager then serves no tenant's metrics, since anyone could read them" }}
{{- end }}
{{- $clusterWide := printf "hangar-tenant-scraper-%s" .Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hangar-tenant-scraper
  namespace: {{ .Release.Namespace | quote }}
---
# A PodMonitor can take a token only from a Secret.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: hangar-tenant-scraper
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    kubernetes.io/service-account.name: hangar-tenant-scraper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterWide }}
rules:
- {nonResourceURLs: [/tenant-metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterWide }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterWide }}}
subjects:
- {kind: ServiceAccount, name: hangar-tenant-scraper, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: hangar-tenants
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson (default dict .Values.tenantMonitor.labels) }}
spec:
  {{- if .Values.watchNamespace }}
  namespaceSelector: {matchNames: [{{ .Values.watchNamespace | quote }}]}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchExpressions:
    - {key: hangar.cluster.x-k8s.io/owner, operator: Exists}
    - {key: kamaji.clastix.io/name, operator: Exists}
  sampleLimit: {{ int (default 200000 .Values.tenantMonitor.sampleLimit) }}
  # The manager bounds an answer only while it is compressed.
  bodySizeLimit: 128MB
  podMetricsEndpoints:
  - port: https
    scheme: https
    path: /tenant-metrics
    interval: {{ default "60s" .Values.tenantMonitor.interval | quote }}
    scrapeTimeout: {{ default "30s" .Values.tenantMonitor.scrapeTimeout | quote }}
    authorization:
      credentials: {name: hangar-tenant-scraper, key: token}
    tlsConfig: {insecureSkipVerify: true}
    # Each pod is a target of its own, and the manager is asked in its place.
    relabelings:
    - {sourceLabels: [__meta_kubernetes_namespace], targetLabel: __param_namespace}
    - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: __param_pod}
    - {sourceLabels: [__meta_kubernetes_pod_label_kamaji_clastix_io_name], targetLabel: control_plane}
    - {sourceLabels: [__address__], targetLabel: instance}
    - {targetLabel: __address__, replacement: "hangar-metrics.{{ .Release.Namespace }}.svc:8080"}
    metricRelabelings:
    # Whoever may edit a control plane chooses its image, and so its answer. That must not pass for the manager's.
    - {action: drop, sourceLabels: [__name__], regex: "hangar_.*|up|ALERTS.*"}
    {{- with .Values.tenantMonitor.keep }}
    - {action: keep, sourceLabels: [__name__], regex: {{ quote . }}}
    {{- end }}
{{- end }}
