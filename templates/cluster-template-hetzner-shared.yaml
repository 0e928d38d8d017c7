# A hosted control plane behind a Gateway that many share, with workers on Hetzner Cloud. See docs/shared-address.md.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
  labels:
    cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/16]
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KamajiControlPlane
    name: ${CLUSTER_NAME}
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: HetznerCluster
    name: ${CLUSTER_NAME}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: KamajiControlPlane
metadata:
  name: ${CLUSTER_NAME}
spec:
  version: ${KUBERNETES_VERSION}
  replicas: ${CONTROL_PLANE_REPLICAS:=2}
  network:
    serviceType: ClusterIP
    gateway:
      namespace: ${GATEWAY_NAMESPACE:=traefik}
      name: ${GATEWAY_NAME:=tenants}
      hostname: ${CLUSTER_NAME}.${GATEWAY_DOMAIN}
  controllerManager:
    extraArgs: [--cloud-provider=external]
  kubelet:
    preferredAddressTypes: [InternalIP, ExternalIP, Hostname]
  addons:
    coreDNS: {}
    konnectivity: {}
    # Pods and the tunnel go through the Gateway too. The workers have to be able to pull Hangar's image.
    nodeProxy: {}
  # No worker is remediated while these two are still being pulled.
  remediationGate:
    pods:
    - {namespace: kube-system, selector: {matchLabels: {app.kubernetes.io/name: hcloud-cloud-controller-manager}}}
    - {namespace: kube-system, selector: {matchLabels: {k8s-app: cilium}}}
---
# The annotation and enabled: false cannot be added later. Hangar fills in the endpoint.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerCluster
metadata:
  name: ${CLUSTER_NAME}
  annotations:
    capi.syself.com/allow-empty-control-plane-address: "true"
spec:
  controlPlaneLoadBalancer:
    enabled: false
  controlPlaneRegions: []
  # The cluster can read this token, so give it a Hetzner project of its own.
  hetznerSecretRef:
    name: ${CLUSTER_NAME}-hetzner
    key:
      hcloudToken: hcloud
  sshKeys:
    hcloud:
    - name: ${HCLOUD_SSH_KEY:=default}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
  template:
    spec:
      clusterName: ${CLUSTER_NAME}
      version: ${KUBERNETES_VERSION}
      failureDomain: ${HCLOUD_REGION:=fsn1}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: ${CLUSTER_NAME}-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HCloudMachineTemplate
        name: ${CLUSTER_NAME}-workers
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec:
      type: ${HCLOUD_WORKER_MACHINE_TYPE:=cpx32}
      # The value of the label caph-image-name on a snapshot of yours, which has containerd, kubelet and kubeadm of the cluster's version.
      imageName: ${HCLOUD_IMAGE_NAME:=kubernetes-node}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
          - {name: cloud-provider, value: external}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: ${CLUSTER_NAME}-health
spec:
  clusterName: ${CLUSTER_NAME}
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
  checks:
    nodeStartupTimeoutSeconds: 600
    unhealthyNodeConditions:
    - {type: Ready, status: "False", timeoutSeconds: 300}
    - {type: Ready, status: Unknown, timeoutSeconds: 300}
  # When most workers fail at once, the fault is at the endpoint, and deleting them would not mend it.
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 40%
---
# Cilium replaces kube-proxy, so it needs the endpoint, which Hangar has written to the Cluster.
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata:
  name: ${CLUSTER_NAME}-cilium
spec:
  clusterSelector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
  repoURL: https://helm.cilium.io
  chartName: cilium
  # Without a version, every cluster would follow each new release.
  version: ${CILIUM_VERSION:=1.19.6}
  releaseName: cilium
  namespace: kube-system
  valuesTemplate: |
    kubeProxyReplacement: true
    k8sServiceHost: "{{ .Cluster.spec.controlPlaneEndpoint.host }}"
    k8sServicePort: {{ .Cluster.spec.controlPlaneEndpoint.port }}
    ipam: {mode: kubernetes}
    operator:
      replicas: 1
      tolerations: [{operator: Exists}]
---
# The provider copies the token's Secret into the new cluster.
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata:
  name: ${CLUSTER_NAME}-cloud-controller
spec:
  clusterSelector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
  repoURL: https://charts.hetzner.cloud
  chartName: hcloud-cloud-controller-manager
  version: ${HCLOUD_CCM_VERSION:=1.35.0}
  releaseName: cloud-controller
  namespace: kube-system
  valuesTemplate: |
    env:
      HCLOUD_TOKEN:
        valueFrom:
          secretKeyRef: {name: "${CLUSTER_NAME}-hetzner", key: hcloud}
    additionalTolerations:
    - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists}
