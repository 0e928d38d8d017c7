# The kubeadm bootstrap provider reads a control plane's version, and its own role covers only KubeadmControlPlane.
# Cluster API's core already has this API group.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-control-plane-reader
rules:
- {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kamajicontrolplanes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-control-plane-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hangar-control-plane-reader}
subjects:
# Named as a user, because clusterctl moves every ServiceAccount subject into the provider's own namespace.
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: system:serviceaccount:${HANGAR_KUBEADM_BOOTSTRAP_NAMESPACE:=capi-kubeadm-bootstrap-system}:capi-kubeadm-bootstrap-manager
