apiVersion: apps/v1
kind: Deployment
metadata:
  name: hangar-manager
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hangar
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hangar
    spec:
      serviceAccountName: hangar-manager
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
      - name: manager
        image: {{ .Values.image | quote }}
        imagePullPolicy: IfNotPresent
        command: [/hangar]
        args:
        - --leader-elect
        - {{ print "--default-engine=" .Values.defaultEngine | quote }}
        {{- /* With --reuse-values, a value that the installed chart did not have is absent. */}}
        {{- if hasKey .Values "kamajiProviderNamespace" }}
        - {{ print "--kamaji-provider-namespace=" .Values.kamajiProviderNamespace | quote }}
        {{- end }}
        - {{ print "--image-mirror=" .Values.imageMirror | quote }}
        {{- if hasKey .Values "maxConcurrentRollouts" }}
        - --max-concurrent-rollouts={{ int .Values.maxConcurrentRollouts }}
        {{- end }}
        - {{ print "--namespace=" .Values.watchNamespace | quote }}
        - {{ print "--watch-filter=" .Values.watchFilter | quote }}
        {{- range $name, $isOn := .Values.featureGates }}
        - --feature-gates={{ $name }}={{ $isOn }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 8081}
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 2
          timeoutSeconds: 5
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
