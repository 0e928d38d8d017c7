{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: hangar
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.prometheusRule.labels }}
spec: {{ .Files.Get "alerts.yaml" | fromYaml | toJson }}
{{- end }}
