#!/usr/bin/env bash
# store-as.sh VERSION: store every KamajiControlPlane and Template in that API version alone, and label the CRDs for it.
# Kamaji's provider serves one version, and its CRDs are refused while objects may be stored in the other.
set -euo pipefail

case ${1:-} in
  v1alpha1) first=true second=false labels='cluster.x-k8s.io/v1beta1=v1alpha1 cluster.x-k8s.io/v1beta2-' ;;
  v1alpha2) first=false second=true labels='cluster.x-k8s.io/v1beta2=v1alpha2 cluster.x-k8s.io/v1beta1-' ;;
  *) echo "usage: $0 v1alpha1|v1alpha2" >&2; exit 2 ;;
esac
crds=({kamajicontrolplanes,kamajicontrolplanetemplates}.controlplane.cluster.x-k8s.io)

for crd in "${crds[@]}"; do
  kubectl patch crd "$crd" --type=json --patch '[
    {"op": "test", "path": "/spec/versions/0/name", "value": "v1alpha1"},
    {"op": "replace", "path": "/spec/versions/0/storage", "value": '$first'},
    {"op": "replace", "path": "/spec/versions/1/storage", "value": '$second'}]'
done
# Nothing tells when every API server has taken the change up.
sleep 10

for crd in "${crds[@]}"; do
  # A patch that changes nothing still writes the object again, in the new version.
  kubectl get "$crd" --all-namespaces --output=jsonpath='{range .items[*]}{.metadata.namespace} {.metadata.name}{"\n"}{end}' |
    while read -r namespace name; do
      kubectl patch "$crd" "$name" --namespace "$namespace" --type=merge --patch '{}' > /dev/null
    done
  kubectl patch crd "$crd" --subresource=status --type=merge --patch '{"status": {"storedVersions": ["'"$1"'"]}}'
  # shellcheck disable=SC2086 # two arguments
  kubectl label crd "$crd" --overwrite $labels
done
