apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- bases/controlplane.cluster.x-k8s.io_kamajicontrolplanes.yaml
- bases/controlplane.cluster.x-k8s.io_kamajicontrolplanetemplates.yaml
- bases/hangar.cluster.x-k8s.io_datastores.yaml
- bases/hangar.cluster.x-k8s.io_backups.yaml
- bases/hangar.cluster.x-k8s.io_accessrequests.yaml
- bases/hangar.cluster.x-k8s.io_hostnameclaims.yaml
