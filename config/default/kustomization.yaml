apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hangar-system
labels:
- pairs:
    cluster.x-k8s.io/provider: control-plane-hangar
resources:
- ../crd
- ../rbac
- ../manager
