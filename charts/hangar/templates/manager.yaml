{{- /* The Deployment is that of config/manager, which make generate copies. This lays the chart's values over it. */}}
{{- $deployment := .Files.Get "generated/manager/deployment.yaml" | fromYaml }}
{{- $pod := $deployment.spec.template.spec }}
{{- $manager := first $pod.containers }}

{{- /* The arguments that hold one of clusterctl's variables give way to the values. */}}
{{- $args := list }}
{{- range $manager.args }}
{{- if not (contains "${" .) }}
{{- $args = append $args . }}
{{- end }}
{{- end }}
{{- $args = append $args (print "--default-engine=" .Values.defaultEngine) }}
{{- /* With --reuse-values, a value that the installed chart did not have is absent. */}}
{{- if hasKey .Values "kamajiProviderNamespace" }}
{{- $args = append $args (print "--kamaji-provider-namespace=" .Values.kamajiProviderNamespace) }}
{{- end }}
{{- $args = append $args (print "--image-mirror=" .Values.imageMirror) }}
{{- if hasKey .Values "maxConcurrentRollouts" }}
{{- $args = append $args (printf "--max-concurrent-rollouts=%d" (int .Values.maxConcurrentRollouts)) }}
{{- end }}
{{- $args = append $args (print "--namespace=" .Values.watchNamespace) }}
{{- $args = append $args (print "--watch-filter=" .Values.watchFilter) }}
{{- range $name, $isOn := .Values.featureGates }}
{{- $args = append $args (printf "--feature-gates=%s=%v" $name $isOn) }}
{{- end }}

{{- $_ := set $manager "args" (concat $args (default list .Values.extraArgs)) }}
{{- $_ = set $manager "image" .Values.image }}
{{- $_ = set $manager "resources" .Values.resources }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
{{- $_ = set $pod $field (get $.Values $field | default nil) }}
{{- end }}
{{- $_ = set $deployment.spec "replicas" .Values.replicas }}
{{- $_ = set $deployment.metadata "namespace" .Release.Namespace }}
{{ toYaml $deployment }}
