{{- /* Two managers must never work on one control plane. This renders nothing, and refuses a release whose share would overlap another's. */}}
{{- if and .Values.furtherShard (not .Values.watchFilter) (not .Values.watchNamespace) }}
{{- fail "furtherShard needs watchFilter or watchNamespace" }}
{{- end }}

{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- if and (eq .metadata.name "hangar-manager") (ne .metadata.namespace $.Release.Namespace) }}
{{- $other := . }}
{{- $isApart := false }}
{{- range $flag, $ours := dict "--watch-filter=" $.Values.watchFilter "--namespace=" $.Values.watchNamespace }}
{{- range (first $other.spec.template.spec.containers).args }}
{{- $theirs := trimPrefix $flag . }}
{{- if and (hasPrefix $flag .) $ours $theirs (ne $ours $theirs) }}
{{- $isApart = true }}
{{- end }}
{{- end }}
{{- end }}
{{- if not $isApart }}
{{- fail (printf "the manager in the namespace %s would work on the same control planes. Give each a watchFilter of its own, or each a watchNamespace of its own" .metadata.namespace) }}
{{- end }}
{{- end }}
{{- end }}
