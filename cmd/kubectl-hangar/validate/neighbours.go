package validate

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/isolation"
)

// neighbours are the objects of other kinds that a control plane's checks depend on.
type neighbours struct {
	Options
	clusters []cluster
	classes  []class
}

// A cluster has the fields of a Cluster that matter here. They are the same in v1beta1 and v1beta2.
type cluster struct {
	source string
	// unreadable is set if one of those fields has the wrong type.
	unreadable error

	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ClusterNetwork  clusterv1.ClusterNetwork `json:"clusterNetwork"`
		ControlPlaneRef reference                `json:"controlPlaneRef"`
	} `json:"spec"`
}

type reference struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// A class has the fields of a ClusterClass that say what becomes of its control plane's template.
type class struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ControlPlane struct {
			// Ref is TemplateRef's name in v1beta1.
			Ref         reference `json:"ref"`
			TemplateRef reference `json:"templateRef"`
		} `json:"controlPlane"`
		Patches []clusterv1.ClusterClassPatch `json:"patches"`
	} `json:"spec"`
}

func newNeighbours(manifests []Manifest, options Options) neighbours {
	n := neighbours{Options: options}
	n.PrivilegedNamespaces = slices.Clone(options.PrivilegedNamespaces)
	for _, manifest := range manifests {
		object := manifest.Object
		namespace := cmp.Or(object.GetNamespace(), options.Namespace)
		switch object.GroupVersionKind().GroupKind() {
		case schema.GroupKind{Kind: "Namespace"}:
			if isolation.IsPrivileged(object) {
				n.PrivilegedNamespaces = append(n.PrivilegedNamespaces, object.GetName())
			}
		case clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind).GroupKind():
			found := cluster{source: manifest.Source}
			found.unreadable = decode(object, &found)
			found.Namespace = namespace
			n.clusters = append(n.clusters, found)
		case clusterv1.GroupVersion.WithKind(clusterv1.ClusterClassKind).GroupKind():
			var found class
			if decode(object, &found) == nil { // without it, every field of a template may be patched
				found.Namespace = namespace
				n.classes = append(n.classes, found)
			}
		}
	}
	return n
}

// decode reads as the API server does, with names in their exact case. After a value of the wrong type, it still reads the others.
func decode[T any](object *unstructured.Unstructured, into *T) error {
	text, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// clusterOf finds the Cluster that names a control plane. Of several, as in a folder of overlays, it takes the one from the same file.
func (n neighbours) clusterOf(source string, kcp *v1alpha2.KamajiControlPlane) (found *cluster) {
	for _, candidate := range n.clusters {
		namesIt := candidate.Namespace == kcp.Namespace && candidate.Spec.ControlPlaneRef == reference{Kind: v1alpha2.Kind, Name: kcp.Name}
		if namesIt && (found == nil || candidate.source == source) {
			found = &candidate
		}
	}
	return found
}

// mayPatch says whether a ClusterClass may replace that field of a template's spec, such as network. One that is not among the manifests may replace any.
func (n neighbours) mayPatch(template *v1alpha2.KamajiControlPlaneTemplate, name string) bool {
	isUsed := false
	for _, candidate := range n.classes {
		uses := cmp.Or(candidate.Spec.ControlPlane.TemplateRef, candidate.Spec.ControlPlane.Ref)
		if candidate.Namespace != template.Namespace || uses != (reference{Kind: templateKind, Name: template.Name}) {
			continue
		}
		isUsed = true
		if slices.ContainsFunc(candidate.Spec.Patches, func(patch clusterv1.ClusterClassPatch) bool { return touches(patch, name) }) {
			return true
		}
	}
	return !isUsed
}

func touches(patch clusterv1.ClusterClassPatch, name string) bool {
	target := "/spec/template/spec/" + name + "/"
	for _, definition := range patch.Definitions {
		for _, operation := range definition.JSONPatches {
			path := operation.Path + "/"
			overlaps := strings.HasPrefix(path, target) || strings.HasPrefix(target, path)
			if definition.Selector.Kind == templateKind && overlaps {
				return true
			}
		}
	}
	return patch.External != nil
}
