{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: hangar-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hangar
spec:
  selector:
    app.kubernetes.io/name: hangar
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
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
    {{- if not (or (has "--insecure-diagnostics" .Values.extraArgs) (has "--insecure-diagnostics=true" .Values.extraArgs)) }}
    scheme: https
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    # The manager signs its own certificate as it starts.
    tlsConfig: {insecureSkipVerify: true}
    {{- end }}
{{- end }}
