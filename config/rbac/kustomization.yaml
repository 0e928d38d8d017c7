apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- role.yaml
- manager.yaml
- kubeadm-bootstrap.yaml
- storage-only.yaml
- access.yaml
