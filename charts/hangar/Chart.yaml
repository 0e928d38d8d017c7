apiVersion: v2
name: hangar
description: A Cluster API control plane provider that runs control planes as pods
# make dist fills in the version, from the git tag.
version: 0.0.0-dev
appVersion: v0.0.0-dev
kubeVersion: ">=1.33.0-0"
