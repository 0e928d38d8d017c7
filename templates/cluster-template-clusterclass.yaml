# A ClusterClass for Hetzner, and a Cluster made from it. Cluster API needs CLUSTER_TOPOLOGY=true.
# Add a CNI and Hetzner's cloud controller, as cluster-template-hetzner.yaml does.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: ${CLUSTER_NAME}
spec:
  # This control plane has no Machines, so it takes no machineInfrastructure, health check, readiness gates, taints or deletion timeouts.
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
      kind: KamajiControlPlaneTemplate
      name: ${CLUSTER_NAME}
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: HetznerClusterTemplate
      name: ${CLUSTER_NAME}
  workers:
    machineDeployments:
    - class: workers
      bootstrap:
        templateRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
          kind: KubeadmConfigTemplate
          name: ${CLUSTER_NAME}-workers
      infrastructure:
        templateRef:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: HCloudMachineTemplate
          name: ${CLUSTER_NAME}-workers
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: KamajiControlPlaneTemplate
metadata:
  name: ${CLUSTER_NAME}
spec:
  template:
    spec:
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
# It must hold no controlPlaneEndpoint: the topology controller would put that back for ever.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerClusterTemplate
metadata:
  name: ${CLUSTER_NAME}
spec:
  template:
    metadata:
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
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/16]
  topology:
    classRef:
      name: ${CLUSTER_NAME}
    version: ${KUBERNETES_VERSION}
    controlPlane:
      replicas: ${CONTROL_PLANE_REPLICAS:=2}
    workers:
      machineDeployments:
      - class: workers
        name: workers
        replicas: ${WORKER_MACHINE_COUNT}
        failureDomain: ${HCLOUD_REGION:=fsn1}
