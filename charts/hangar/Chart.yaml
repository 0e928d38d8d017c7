apiVersion: v2
name: hangar
description: A Cluster API control plane provider that runs control planes as pods
version: v0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.29.0-0"
