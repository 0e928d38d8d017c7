metadata:
  labels:
    cluster.x-k8s.io/cluster-name: demo
    hangar.cluster.x-k8s.io/owner: demo-cp
    kamaji.clastix.io/name: demo-cp
  name: demo-cp
  namespace: team
  ownerReferences:
  - apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
    controller: true
    kind: KamajiControlPlane
    name: demo-cp
    uid: plane-uid
spec:
  minReadySeconds: 5
  replicas: 2
  revisionHistoryLimit: 2
  selector:
    matchLabels:
      kamaji.clastix.io/name: demo-cp
  strategy:
    rollingUpdate:
      maxSurge: 100%
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        hangar.cluster.x-k8s.io/inputs: f76426aa0f887de26cc256d3
        hangar.cluster.x-k8s.io/stores: ""
        hangar.cluster.x-k8s.io/version: v1.34.3
      labels:
        cluster.x-k8s.io/cluster-name: demo
        hangar.cluster.x-k8s.io/network-policy: "true"
        hangar.cluster.x-k8s.io/owner: demo-cp
        kamaji.clastix.io/component: starting
        kamaji.clastix.io/name: demo-cp
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  kamaji.clastix.io/name: demo-cp
              topologyKey: kubernetes.io/hostname
            weight: 100
      automountServiceAccountToken: false
      containers:
      - args:
        - --kubeconfig=/etc/hangar/client/controller-manager.conf
        - --authentication-kubeconfig=/etc/hangar/client/controller-manager.conf
        - --authorization-kubeconfig=/etc/hangar/client/controller-manager.conf
        - --secure-port=10257
        - --authentication-skip-lookup=true
        - --client-ca-file=/etc/hangar/client/ca.crt
        - --tls-cert-file=/etc/hangar/client/metrics.crt
        - --tls-private-key-file=/etc/hangar/client/metrics.key
        - --leader-elect=true
        - --leader-elect-lease-duration=30s
        - --leader-elect-renew-deadline=20s
        - --leader-elect-retry-period=5s
        - --controllers=bootstrapsigner,tokencleaner
        - --controllers=*
        - --cluster-name=demo
        - --cluster-signing-cert-file=/etc/kubernetes/pki/signer.crt
        - --cluster-signing-key-file=/etc/kubernetes/pki/ca.key
        - --root-ca-file=/etc/kubernetes/pki/ca.crt
        - --service-account-private-key-file=/etc/kubernetes/pki/sa.key
        - --use-service-account-credentials=true
        - --service-cluster-ip-range=10.96.0.0/16
        - --allocate-node-cidrs=true
        - --cluster-cidr=10.244.0.0/16
        - --kube-api-qps=200
        - --kube-api-burst=300
        - --node-cidr-mask-size-ipv4=24
        command:
        - kube-controller-manager
        image: registry.k8s.io/kube-controller-manager:v1.34.3
        livenessProbe:
          failureThreshold: 12
          httpGet:
            path: /healthz
            port: 10257
            scheme: HTTPS
          periodSeconds: 10
          timeoutSeconds: 5
        name: kube-controller-manager
        resources:
          requests:
            cpu: 10m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/kubernetes/pki
          name: hangar-controller-manager-pki
          readOnly: true
        - mountPath: /etc/hangar/client
          name: controller-manager-kubeconfig
          readOnly: true
      - args:
        - --kubeconfig=/etc/hangar/client/scheduler.conf
        - --authentication-kubeconfig=/etc/hangar/client/scheduler.conf
        - --authorization-kubeconfig=/etc/hangar/client/scheduler.conf
        - --secure-port=10259
        - --authentication-skip-lookup=true
        - --client-ca-file=/etc/hangar/client/ca.crt
        - --tls-cert-file=/etc/hangar/client/metrics.crt
        - --tls-private-key-file=/etc/hangar/client/metrics.key
        - --leader-elect=true
        - --leader-elect-lease-duration=30s
        - --leader-elect-renew-deadline=20s
        - --leader-elect-retry-period=5s
        command:
        - kube-scheduler
        image: registry.k8s.io/kube-scheduler:v1.34.3
        livenessProbe:
          failureThreshold: 12
          httpGet:
            path: /healthz
            port: 10259
            scheme: HTTPS
          periodSeconds: 10
          timeoutSeconds: 5
        name: kube-scheduler
        resources:
          requests:
            cpu: 5m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/hangar/client
          name: scheduler-kubeconfig
          readOnly: true
      enableServiceLinks: false
      initContainers:
      - args:
        - --mode=grpc
        - --uds-name=/run/konnectivity/konnectivity-server.socket
        - --delete-existing-uds-file=true
        - --server-port=0
        - --agent-port=8132
        - --health-port=8134
        - --cluster-cert=/etc/hangar/client/apiserver.crt
        - --cluster-key=/etc/hangar/client/apiserver.key
        - --kubeconfig=/etc/hangar/client/konnectivity-server.conf
        - --agent-namespace=kube-system
        - --agent-service-account=konnectivity-agent
        - --authentication-audience=system:konnectivity-server
        - --kubeconfig-qps=250
        - --kubeconfig-burst=500
        command:
        - /proxy-server
        image: registry.k8s.io/kas-network-proxy/proxy-server:v0.34.0
        livenessProbe:
          failureThreshold: 12
          httpGet:
            path: /healthz
            port: 8134
            scheme: HTTP
          periodSeconds: 10
          timeoutSeconds: 5
        name: konnectivity-server
        ports:
        - containerPort: 8132
          name: agents
          protocol: TCP
        resources:
          requests:
            cpu: 5m
            memory: 32Mi
        restartPolicy: Always
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/hangar/client
          name: konnectivity-server-kubeconfig
          readOnly: true
        - mountPath: /run/konnectivity
          name: konnectivity-uds
      - args:
        - --etcd-compaction-interval=876000h
        - --etcd-servers=https://store.example:2379
        - --etcd-prefix=/schema
        - --etcd-cafile=/etc/hangar/datastore/ca.crt
        - --etcd-certfile=/etc/hangar/datastore/client.crt
        - --etcd-keyfile=/etc/hangar/datastore/client.key
        - --encryption-provider-config=/etc/kubernetes/pki/encryption.yaml
        - --secure-port=6443
        - --tls-cert-file=/etc/kubernetes/pki/apiserver.crt
        - --tls-private-key-file=/etc/kubernetes/pki/apiserver.key
        - --service-cluster-ip-range=10.96.0.0/16
        - --endpoint-reconciler-type=none
        - --advertise-address=$(POD_IP)
        - --external-hostname=192.0.2.1:6443
        - --client-ca-file=/etc/kubernetes/pki/ca.crt
        - --enable-bootstrap-token-auth=true
        - --authorization-mode=Node,RBAC
        - --allow-privileged=true
        - --service-account-issuer=https://kubernetes.default.svc.cluster.local
        - --service-account-jwks-uri=https://kubernetes.default.svc.cluster.local/openid/v1/jwks
        - --service-account-key-file=/etc/kubernetes/pki/sa.pub
        - --service-account-signing-key-file=/etc/kubernetes/pki/sa.key
        - --kubelet-client-certificate=/etc/kubernetes/pki/apiserver-kubelet-client.crt
        - --kubelet-client-key=/etc/kubernetes/pki/apiserver-kubelet-client.key
        - --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
        - --requestheader-client-ca-file=/etc/kubernetes/pki/front-proxy-ca.crt
        - --requestheader-allowed-names=front-proxy-client
        - --requestheader-username-headers=X-Remote-User
        - --requestheader-group-headers=X-Remote-Group
        - --requestheader-extra-headers-prefix=X-Remote-Extra-
        - --proxy-client-cert-file=/etc/kubernetes/pki/front-proxy-client.crt
        - --proxy-client-key-file=/etc/kubernetes/pki/front-proxy-client.key
        - --shutdown-delay-duration=5s
        - --shutdown-send-retry-after=true
        - --shutdown-watch-termination-grace-period=5s
        - --enable-admission-plugins=NodeRestriction
        - --egress-selector-config-file=/etc/hangar/egress/egress-selector-configuration.yaml
        command:
        - kube-apiserver
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        image: registry.k8s.io/kube-apiserver:v1.34.3
        livenessProbe:
          failureThreshold: 12
          httpGet:
            path: /livez?exclude=etcd
            port: 6443
            scheme: HTTPS
          periodSeconds: 10
          timeoutSeconds: 5
        name: kube-apiserver
        ports:
        - containerPort: 6443
          name: https
          protocol: TCP
        readinessProbe:
          failureThreshold: 3
          httpGet:
            path: /readyz
            port: 6443
            scheme: HTTPS
          periodSeconds: 4
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 25m
            memory: 256Mi
        restartPolicy: Always
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            add:
            - NET_BIND_SERVICE
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile:
            type: RuntimeDefault
        startupProbe:
          failureThreshold: 600
          httpGet:
            path: /readyz
            port: 6443
            scheme: HTTPS
          periodSeconds: 1
          timeoutSeconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/kubernetes/pki
          name: hangar-apiserver-pki
          readOnly: true
        - mountPath: /etc/hangar/egress
          name: egress-selector-configuration
          readOnly: true
        - mountPath: /run/konnectivity
          name: konnectivity-uds
        - mountPath: /etc/hangar/datastore
          name: hangar-datastore
          readOnly: true
      readinessGates:
      - conditionType: hangar.cluster.x-k8s.io/agents-connected
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      terminationGracePeriodSeconds: 60
      volumes:
      - name: etc-kubernetes-pki
        secret:
          secretName: demo-cp-hangar-pki
      - name: hangar-apiserver-pki
        secret:
          items:
          - key: ca.crt
            path: ca.crt
          - key: signer.crt
            path: signer.crt
          - key: front-proxy-ca.crt
            path: front-proxy-ca.crt
          - key: sa.pub
            path: sa.pub
          - key: sa.key
            path: sa.key
          - key: encryption.yaml
            path: encryption.yaml
          - key: apiserver-kubelet-client.crt
            path: apiserver-kubelet-client.crt
          - key: apiserver-kubelet-client.key
            path: apiserver-kubelet-client.key
          - key: front-proxy-client.crt
            path: front-proxy-client.crt
          - key: front-proxy-client.key
            path: front-proxy-client.key
          - key: metrics.crt
            path: metrics.crt
          - key: apiserver.crt
            path: apiserver.crt
          - key: apiserver.key
            path: apiserver.key
          secretName: demo-cp-hangar-pki
      - name: hangar-controller-manager-pki
        secret:
          items:
          - key: ca.crt
            path: ca.crt
          - key: signer.crt
            path: signer.crt
          - key: ca.key
            path: ca.key
          - key: front-proxy-ca.crt
            path: front-proxy-ca.crt
          - key: sa.pub
            path: sa.pub
          - key: sa.key
            path: sa.key
          - key: apiserver-kubelet-client.crt
            path: apiserver-kubelet-client.crt
          - key: front-proxy-client.crt
            path: front-proxy-client.crt
          - key: metrics.crt
            path: metrics.crt
          - key: apiserver.crt
            path: apiserver.crt
          secretName: demo-cp-hangar-pki
      - name: hangar-datastore
        secret:
          secretName: demo-cp-hangar-datastore
      - name: controller-manager-kubeconfig
        secret:
          items:
          - key: controller-manager.conf
            path: controller-manager.conf
          - key: ca.crt
            path: ca.crt
          - key: metrics.crt
            path: metrics.crt
          - key: metrics.key
            path: metrics.key
          secretName: demo-cp-hangar-pki
      - name: scheduler-kubeconfig
        secret:
          items:
          - key: scheduler.conf
            path: scheduler.conf
          - key: ca.crt
            path: ca.crt
          - key: metrics.crt
            path: metrics.crt
          - key: metrics.key
            path: metrics.key
          secretName: demo-cp-hangar-pki
      - name: konnectivity-server-kubeconfig
        secret:
          items:
          - key: konnectivity-server.conf
            path: konnectivity-server.conf
          - key: apiserver.crt
            path: apiserver.crt
          - key: apiserver.key
            path: apiserver.key
          secretName: demo-cp-hangar-pki
      - name: egress-selector-configuration
        secret:
          items:
          - key: egress-selector-configuration.yaml
            path: egress-selector-configuration.yaml
          secretName: demo-cp-hangar-pki
      - emptyDir:
          medium: Memory
        name: konnectivity-uds
status: {}
