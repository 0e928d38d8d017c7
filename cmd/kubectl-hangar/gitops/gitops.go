// Package gitops finds out whether a change would edit a field that Flux, Argo CD or a ClusterClass keeps setting. It does no I/O.
package gitops

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// An Owner is a tool that would put a field back.
type Owner string

// The owners.
const (
	Flux         Owner = "Flux"
	ArgoCD       Owner = "Argo CD"
	ClusterClass Owner = "the ClusterClass"
)

// owners are known by the names of their field managers.
var owners = map[string]Owner{
	"kustomize-controller":          Flux,
	"helm-controller":               Flux,
	"argocd-controller":             ArgoCD,
	"argocd-application-controller": ArgoCD,
	"capi-topology":                 ClusterClass,
}

const argoTrackingAnnotation = "argocd.argoproj.io/tracking-id"

// A Conflict is a field of a change that has an owner.
type Conflict struct {
	Field string
	Owner Owner
}

// A tree is a JSON object.
type tree = map[string]any

// A claim is the fields that an owner sets. In managedFields, each name has a prefix.
type claim struct {
	owner  Owner
	fields tree
	prefix string
}

// Find returns the first field of a JSON merge patch that has an owner, or nil.
func Find(object metav1.Object, patch []byte) (*Conflict, error) {
	var changes tree
	if err := json.Unmarshal(patch, &changes); err != nil {
		return nil, fmt.Errorf("reading the change: %w", err)
	}
	claims, err := claimsOn(object)
	if err != nil {
		return nil, fmt.Errorf("reading who owns the fields of %s: %w", object.GetName(), err)
	}
	for _, path := range leaves(changes, nil) {
		for _, claim := range claims {
			if claim.has(path) {
				return &Conflict{Field: strings.Join(path, "."), Owner: claim.owner}, nil
			}
		}
	}
	return nil, nil
}

func claimsOn(object metav1.Object) (claims []claim, err error) {
	isArgos := object.GetAnnotations()[argoTrackingAnnotation] != ""
	for _, entry := range object.GetManagedFields() {
		owner := owners[entry.Manager]
		if owner == "" || entry.FieldsV1 == nil {
			continue
		}
		isArgos = isArgos || owner == ArgoCD
		found := claim{owner: owner, prefix: "f:"}
		if err := json.Unmarshal(entry.FieldsV1.GetRawBytes(), &found.fields); err != nil {
			return nil, err
		}
		claims = append(claims, found)
	}
	// Argo CD applies on the client's side by default. It then does not manage a field that already had the value in Git.
	if applied := object.GetAnnotations()[corev1.LastAppliedConfigAnnotation]; isArgos && applied != "" {
		found := claim{owner: ArgoCD}
		if err := json.Unmarshal([]byte(applied), &found.fields); err != nil {
			return nil, err
		}
		claims = append(claims, found)
	}
	return claims, nil
}

func (c claim) has(path []string) bool {
	node := c.fields
	for _, name := range path {
		child, isThere := node[c.prefix+name]
		if !isThere {
			return false
		}
		node, _ = child.(tree)
	}
	return true
}

// leaves are the paths of the values that a patch sets or removes, in order.
func leaves(patch tree, parent []string) (paths [][]string) {
	for _, name := range slices.Sorted(maps.Keys(patch)) {
		path := append(slices.Clone(parent), name)
		if child, isObject := patch[name].(tree); isObject {
			paths = append(paths, leaves(child, path)...)
		} else {
			paths = append(paths, path)
		}
	}
	return paths
}
