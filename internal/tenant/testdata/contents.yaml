- data:
    kubeconfig: |
      apiVersion: v1
      clusters:
      - cluster:
          certificate-authority-data: dGhlIENB
          server: https://192.0.2.1:6443
        name: ""
      contexts: null
      current-context: ""
      kind: Config
      users: null
  metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: cluster-info
    namespace: kube-public
- data:
    ClusterConfiguration: |
      apiVersion: kubeadm.k8s.io/v1beta4
      clusterName: demo
      controlPlaneEndpoint: 192.0.2.1:6443
      imageRepository: registry.k8s.io
      kind: ClusterConfiguration
      kubernetesVersion: v1.31.4
      networking:
        dnsDomain: cluster.local
        podSubnet: 10.244.0.0/16
        serviceSubnet: 10.96.0.0/16
  metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm-config
    namespace: kube-system
- data:
    kubelet: |
      apiVersion: kubelet.config.k8s.io/v1beta1
      cgroupDriver: systemd
      clusterDNS:
      - 10.96.0.10
      clusterDomain: cluster.local
      kind: KubeletConfiguration
  metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubelet-config
    namespace: kube-system
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:kubelet-bootstrap
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: system:node-bootstrapper
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:kubeadm:default-node-token
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:node-autoapprove-bootstrap
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: system:certificates.k8s.io:certificatesigningrequests:nodeclient
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:kubeadm:default-node-token
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:node-autoapprove-certificate-rotation
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:get-nodes
  rules:
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:get-nodes
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: kubeadm:get-nodes
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:kubeadm:default-node-token
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:cluster-admins
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: cluster-admin
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: kubeadm:cluster-admins
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:apiserver-kubelet-client
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: system:kubelet-api-admin
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: kube-apiserver-kubelet-client
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:bootstrap-signer-clusterinfo
    namespace: kube-public
  rules:
  - apiGroups:
    - ""
    resourceNames:
    - cluster-info
    resources:
    - configmaps
    verbs:
    - get
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:bootstrap-signer-clusterinfo
    namespace: kube-public
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: Role
    name: kubeadm:bootstrap-signer-clusterinfo
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:anonymous
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:nodes-kubeadm-config
    namespace: kube-system
  rules:
  - apiGroups:
    - ""
    resourceNames:
    - kubeadm-config
    resources:
    - configmaps
    verbs:
    - get
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:nodes-kubeadm-config
    namespace: kube-system
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: Role
    name: kubeadm:nodes-kubeadm-config
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:kubeadm:default-node-token
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:kubelet-config
    namespace: kube-system
  rules:
  - apiGroups:
    - ""
    resourceNames:
    - kubelet-config
    resources:
    - configmaps
    verbs:
    - get
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:kubelet-config
    namespace: kube-system
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: Role
    name: kubeadm:kubelet-config
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:kubeadm:default-node-token
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: hangar:admins
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: cluster-admin
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: hangar:admins
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: hangar:viewers
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: view
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: hangar:viewers
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: hangar:cluster-viewer
  rules:
  - apiGroups:
    - ""
    resources:
    - nodes
    - persistentvolumes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - apiextensions.k8s.io
    resources:
    - customresourcedefinitions
    verbs:
    - get
    - list
    - watch
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: hangar:cluster-viewer
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: hangar:cluster-viewer
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: hangar:viewers
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kube-proxy
    namespace: kube-system
  rules:
  - apiGroups:
    - ""
    resourceNames:
    - kube-proxy
    resources:
    - configmaps
    verbs:
    - get
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kube-proxy
    namespace: kube-system
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: Role
    name: kube-proxy
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:kubeadm:default-node-token
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kube-proxy
    namespace: kube-system
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kubeadm:node-proxier
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: system:node-proxier
  subjects:
  - kind: ServiceAccount
    name: kube-proxy
    namespace: kube-system
- metadata:
    annotations:
      hangar.cluster.x-k8s.io/asked: 7eb91287683c0fabee14ab96
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
      k8s-app: kube-proxy
    name: kube-proxy
    namespace: kube-system
  spec:
    selector:
      matchLabels:
        k8s-app: kube-proxy
    template:
      metadata:
        annotations:
          hangar.cluster.x-k8s.io/config: 9c00cf42cb6a1d04044098a0
        labels:
          k8s-app: kube-proxy
      spec:
        containers:
        - command:
          - /usr/local/bin/kube-proxy
          - --config=/var/lib/kube-proxy/config.conf
          - --hostname-override=$(NODE_NAME)
          env:
          - name: NODE_NAME
            valueFrom:
              fieldRef:
                fieldPath: spec.nodeName
          image: registry.k8s.io/kube-proxy:v1.31.4
          name: kube-proxy
          resources: {}
          securityContext:
            privileged: true
          volumeMounts:
          - mountPath: /var/lib/kube-proxy
            name: kube-proxy
          - mountPath: /run/xtables.lock
            name: xtables-lock
          - mountPath: /lib/modules
            name: lib-modules
            readOnly: true
        hostNetwork: true
        nodeSelector:
          kubernetes.io/os: linux
        priorityClassName: system-node-critical
        serviceAccountName: kube-proxy
        tolerations:
        - operator: Exists
        volumes:
        - configMap:
            name: kube-proxy
          name: kube-proxy
        - hostPath:
            path: /run/xtables.lock
            type: FileOrCreate
          name: xtables-lock
        - hostPath:
            path: /lib/modules
          name: lib-modules
    updateStrategy: {}
  status:
    currentNumberScheduled: 0
    desiredNumberScheduled: 0
    numberMisscheduled: 0
    numberReady: 0
- data:
    config.conf: |
      apiVersion: kubeproxy.config.k8s.io/v1alpha1
      clientConnection:
        kubeconfig: /var/lib/kube-proxy/kubeconfig.conf
      clusterCIDR: 10.244.0.0/16
      kind: KubeProxyConfiguration
    kubeconfig.conf: |
      apiVersion: v1
      clusters:
      - cluster:
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
          server: https://192.0.2.1:6443
        name: default
      contexts:
      - context:
          cluster: default
          user: default
        name: default
      current-context: default
      kind: Config
      users:
      - name: default
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
  metadata:
    labels:
      app: kube-proxy
      hangar.cluster.x-k8s.io/owner: control-plane
    name: kube-proxy
    namespace: kube-system
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: coredns
    namespace: kube-system
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: system:coredns
  rules:
  - apiGroups:
    - ""
    resources:
    - endpoints
    - services
    - pods
    - namespaces
    verbs:
    - list
    - watch
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - list
    - watch
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: system:coredns
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: system:coredns
  subjects:
  - kind: ServiceAccount
    name: coredns
    namespace: kube-system
- data:
    Corefile: |
      .:53 {
          errors
          health {
              lameduck 20s
          }
          ready
          kubernetes cluster.local in-addr.arpa ip6.arpa {
              pods insecure
              fallthrough in-addr.arpa ip6.arpa
              ttl 30
          }
          prometheus :9153
          forward . /etc/resolv.conf {
              max_concurrent 1000
          }
          cache 30
          loop
          reload
          loadbalance
      }
  metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: coredns
    namespace: kube-system
- metadata:
    annotations:
      hangar.cluster.x-k8s.io/asked: 7eb91287683c0fabee14ab96
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
      k8s-app: kube-dns
    name: coredns
    namespace: kube-system
  spec:
    replicas: 2
    selector:
      matchLabels:
        k8s-app: kube-dns
    strategy: {}
    template:
      metadata:
        labels:
          k8s-app: kube-dns
      spec:
        affinity:
          podAntiAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
            - podAffinityTerm:
                labelSelector:
                  matchLabels:
                    k8s-app: kube-dns
                topologyKey: kubernetes.io/hostname
              weight: 100
        containers:
        - args:
          - -conf
          - /etc/coredns/Corefile
          image: registry.k8s.io/coredns/coredns:v1.11.3
          livenessProbe:
            failureThreshold: 5
            httpGet:
              path: /health
              port: 8080
            initialDelaySeconds: 60
            timeoutSeconds: 5
          name: coredns
          ports:
          - containerPort: 53
            name: dns
            protocol: UDP
          - containerPort: 53
            name: dns-tcp
            protocol: TCP
          - containerPort: 9153
            name: metrics
            protocol: TCP
          readinessProbe:
            httpGet:
              path: /ready
              port: 8181
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            limits:
              memory: 170Mi
            requests:
              cpu: 100m
              memory: 70Mi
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
          volumeMounts:
          - mountPath: /etc/coredns
            name: coredns
            readOnly: true
        dnsPolicy: Default
        nodeSelector:
          kubernetes.io/os: linux
        priorityClassName: system-cluster-critical
        securityContext:
          sysctls:
          - name: net.ipv4.ip_unprivileged_port_start
            value: "53"
        serviceAccountName: coredns
        tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        volumes:
        - configMap:
            name: coredns
          name: coredns
  status: {}
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: konnectivity-agent
    namespace: kube-system
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: system:konnectivity-server
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: system:auth-delegator
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:konnectivity-server
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: hangar-keep-aggregated-apis-available
  spec:
    failurePolicy: Ignore
    matchConstraints:
      resourceRules:
      - apiGroups:
        - apiregistration.k8s.io
        apiVersions:
        - v1
        operations:
        - UPDATE
        resources:
        - apiservices/status
    validations:
    - expression: '!(oldObject.status.conditions.exists(c, c.type == ''Available''
        && c.status == ''True'') && object.status.conditions.exists(c, c.type == ''Available''
        && c.message.contains(''No agent available'')))'
      message: no agent of the tunnel has reached this API server yet, which says
        nothing of the aggregated API
  status: {}
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
    name: hangar-keep-aggregated-apis-available
  spec:
    policyName: hangar-keep-aggregated-apis-available
    validationActions:
    - Deny
- metadata:
    annotations:
      hangar.cluster.x-k8s.io/asked: 7eb91287683c0fabee14ab96
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
      k8s-app: konnectivity-agent
    name: konnectivity-agent
    namespace: kube-system
  spec:
    minReadySeconds: 30
    selector:
      matchLabels:
        k8s-app: konnectivity-agent
    template:
      metadata:
        labels:
          k8s-app: konnectivity-agent
      spec:
        containers:
        - args:
          - --proxy-server-host=192.0.2.1
          - --proxy-server-port=8132
          - --ca-cert=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt
          - --service-account-token-path=/var/run/secrets/konnectivity/token
          - --health-server-host=127.0.0.1
          - --health-server-port=8093
          - --sync-forever=true
          - --sync-interval=5s
          - --sync-interval-cap=10s
          command:
          - /proxy-agent
          image: registry.k8s.io/kas-network-proxy/proxy-agent:v0.31.4
          name: konnectivity-agent
          resources:
            requests:
              cpu: 10m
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
          volumeMounts:
          - mountPath: /var/run/secrets/konnectivity
            name: token
            readOnly: true
        dnsPolicy: Default
        hostNetwork: true
        nodeSelector:
          kubernetes.io/os: linux
        priorityClassName: system-node-critical
        serviceAccountName: konnectivity-agent
        tolerations:
        - operator: Exists
        volumes:
        - name: token
          projected:
            sources:
            - serviceAccountToken:
                audience: system:konnectivity-server
                path: token
    updateStrategy:
      rollingUpdate:
        maxSurge: 25%
        maxUnavailable: 0
  status:
    currentNumberScheduled: 0
    desiredNumberScheduled: 0
    numberMisscheduled: 0
    numberReady: 0
- metadata:
    labels:
      hangar.cluster.x-k8s.io/owner: control-plane
      k8s-app: kube-dns
      kubernetes.io/name: CoreDNS
    name: kube-dns
    namespace: kube-system
  spec:
    clusterIP: 10.96.0.10
    clusterIPs:
    - 10.96.0.10
    ports:
    - name: dns
      port: 53
      protocol: UDP
      targetPort: 53
    - name: dns-tcp
      port: 53
      protocol: TCP
      targetPort: 53
    - name: metrics
      port: 9153
      protocol: TCP
      targetPort: 9153
    selector:
      k8s-app: kube-dns
  status:
    loadBalancer: {}
