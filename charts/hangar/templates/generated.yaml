{{- /* make generate copies these from config/, so that the chart and clusterctl install the same CRDs, rights and priority. */}}
{{- range $name, $content := .Files.Glob "generated/*.yaml" }}
{{- if or $.Values.crds.install (not (contains "cluster.x-k8s.io_" $name)) }}
---
{{ toString $content | replace "${HANGAR_KUBEADM_BOOTSTRAP_NAMESPACE:=capi-kubeadm-bootstrap-system}:capi-kubeadm-bootstrap-manager" (printf "%s:%s" $.Values.kubeadmBootstrap.namespace $.Values.kubeadmBootstrap.serviceAccount) | replace "namespace: hangar-system" (printf "namespace: %q" $.Release.Namespace) }}
{{- end }}
{{- end }}
