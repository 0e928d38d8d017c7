{{- /* make generate copies these from config/, so that the chart and clusterctl install the same CRDs, rights and priority. */}}
{{- range $name, $content := .Files.Glob "generated/*.yaml" }}
{{- $text := toString $content | replace "${HANGAR_KUBEADM_BOOTSTRAP_NAMESPACE:=capi-kubeadm-bootstrap-system}:capi-kubeadm-bootstrap-manager" (printf "%s:%s" $.Values.kubeadmBootstrap.namespace $.Values.kubeadmBootstrap.serviceAccount) | replace "namespace: hangar-system" (printf "namespace: %q" $.Release.Namespace) }}
{{- $isWanted := or $.Values.crds.install (not (contains "cluster.x-k8s.io_" $name)) }}

{{- /* A further shard has an account and a binding of its own. All else that is in no namespace is the first release's. */}}
{{- if $.Values.furtherShard }}
{{- $isWanted = eq $name "generated/manager.yaml" }}
{{- $binding := "kind: ClusterRoleBinding\nmetadata:\n  name: hangar-manager" }}
{{- $text = replace $binding (printf "%s-%s" $binding $.Release.Namespace) $text }}
{{- end }}

{{- if $isWanted }}
---
{{ $text }}
{{- end }}
{{- end }}
