apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata:
  annotations:
    hangar.cluster.x-k8s.io/rendered: '{"format":1,"document":{"metadata":{"labels":{},"annotations":{}},"spec":{"dataStore":"shared","controlPlane":{"deployment":{"replicas":2,"registrySettings":{"registry":"registry.k8s.io"},"extraArgs":{"apiServer":["--v=2"]},"resources":{},"additionalVolumeMounts":{},"additionalMetadata":{},"podAdditionalMetadata":{}},"service":{"serviceType":"LoadBalancer","additionalMetadata":{}}},"kubernetes":{"version":"v1.34.3","kubelet":{"preferredAddressTypes":["InternalIP","ExternalIP","Hostname"],"cgroupfs":"systemd"}},"networkProfile":{"port":6443,"clusterDomain":"cluster.local","dnsServiceIPs":["10.96.0.10"],"serviceCidrs":["10.96.0.0/16"],"podCidrs":["10.244.0.0/16"],"serviceCidr":"10.96.0.0/16","podCidr":"10.244.0.0/16"},"addons":{"coreDNS":{},"kubeProxy":{},"konnectivity":{"server":{"port":8132},"agent":{"mode":"DaemonSet","tolerations":[{"key":"a"}]}}}}}}'
  labels: {}
  name: demo-cp
  namespace: team
  ownerReferences:
  - apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
    controller: true
    kind: KamajiControlPlane
    name: demo-cp
    uid: plane-uid
spec:
  addons:
    coreDNS: {}
    konnectivity:
      agent:
        mode: DaemonSet
        tolerations:
        - key: a
      server:
        port: 8132
    kubeProxy: {}
  controlPlane:
    deployment:
      additionalMetadata: {}
      additionalVolumeMounts: {}
      extraArgs:
        apiServer:
        - --v=2
      podAdditionalMetadata: {}
      registrySettings:
        registry: registry.k8s.io
      replicas: 2
      resources: {}
    service:
      additionalMetadata: {}
      serviceType: LoadBalancer
  dataStore: shared
  kubernetes:
    kubelet:
      cgroupfs: systemd
      preferredAddressTypes:
      - InternalIP
      - ExternalIP
      - Hostname
    version: v1.34.3
  networkProfile:
    clusterDomain: cluster.local
    dnsServiceIPs:
    - 10.96.0.10
    podCidr: 10.244.0.0/16
    podCidrs:
    - 10.244.0.0/16
    port: 6443
    serviceCidr: 10.96.0.0/16
    serviceCidrs:
    - 10.96.0.0/16
