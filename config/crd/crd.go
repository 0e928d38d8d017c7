// Package crd holds the generated CRDs, for a program that checks manifests without a cluster.
package crd

import "embed"

// Files has each CRD as bases/<group>_<plural>.yaml.
//
//go:embed bases/*.yaml
var Files embed.FS
