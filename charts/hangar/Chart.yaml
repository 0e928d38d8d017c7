apiVersion: v2
name: hangar
description: A Cluster API control plane provider that runs control planes as pods
version: 0.2.0
appVersion: v0.2.0
kubeVersion: ">=1.33.0-0"
