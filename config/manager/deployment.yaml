# The chart is built on this file too: see charts/hangar/templates/manager.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hangar-manager
  labels:
    app.kubernetes.io/name: hangar
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hangar
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hangar
    spec:
      serviceAccountName: hangar-manager
      priorityClassName: hangar-manager
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
      - name: manager
        image: localhost/hangar:dev
        imagePullPolicy: IfNotPresent
        command: [/hangar]
        args:
        - --leader-elect
        - --default-engine=${HANGAR_DEFAULT_ENGINE:=Builtin}
        - --kamaji-provider-namespace=${HANGAR_KAMAJI_PROVIDER_NAMESPACE:=kamaji-system}
        - --image-mirror=${HANGAR_IMAGE_MIRROR:= }
        - --max-concurrent-rollouts=${HANGAR_MAX_CONCURRENT_ROLLOUTS:=3}
        - --feature-gates=ExternalClusterReference=${CACPPK_EXTERNAL_CLUSTER_REFERENCE:=false},ExternalClusterReferenceCrossNamespace=${CACPPK_EXTERNAL_CLUSTER_REFERENCE_CROSS_NAMESPACE:=false},SkipInfraClusterPatch=${CACPPK_SKIP_INFRA_CLUSTER_PATCH:=false}
        env:
        # The heap is mostly a cache that lives on, so collecting sooner costs little.
        - {name: GOGC, value: "25"}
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
        resources:
          requests: {cpu: 100m, memory: 64Mi}
          limits: {memory: 512Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
