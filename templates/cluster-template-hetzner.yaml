# A hosted control plane with workers on Hetzner Cloud. See docs/hetzner.md.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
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
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  network:
    serviceType: LoadBalancer
    serviceAnnotations:
      # Read by Hetzner's cloud controller, if the management cluster runs there too.
      load-balancer.hetzner.cloud/location: ${HCLOUD_REGION:=fsn1}
  controllerManager:
    extraArgs: [--cloud-provider=external]
  kubelet:
    preferredAddressTypes: [InternalIP, ExternalIP, Hostname]
  addons:
    coreDNS: {}
    kubeProxy: {}
    konnectivity: {}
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
  hetznerSecretRef:
    name: hetzner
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
      # A snapshot of yours that has containerd, kubelet and kubeadm of the cluster's version.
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
