// Package validate checks manifests without a cluster: against Hangar's CRDs, and then with the manager's own checks.
package validate

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage/names"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A Manifest is one object, and the file that it came from.
type Manifest struct {
	Source string
	Object *unstructured.Unstructured
}

// Options describe the management cluster that the manifests are for.
type Options struct {
	// Namespace is that of the objects which name none.
	Namespace            string
	DefaultEngine        v1alpha2.Engine
	AllowsHosting        bool
	PrivilegedNamespaces []string
}

// A Report is the outcome for all manifests. Its JSON is public interface.
type Report struct {
	// Results has an entry for each object of Hangar's kinds.
	Results    []Result `json:"results"`
	Invalid    int      `json:"invalid"`
	OtherKinds int      `json:"otherKinds"`
	// Skipped are the checks of those kinds that need a cluster.
	Skipped []string `json:"skipped,omitempty"`
}

// A Result is the outcome for one object. Each of its messages starts with a field.
type Result struct {
	Source string   `json:"source"`
	Kind   string   `json:"kind"`
	Name   string   `json:"name"`
	Errors []string `json:"errors,omitempty"`
	// Warnings would be errors, but depend on an object that is not among the manifests, or on a ClusterClass's patch.
	Warnings []string `json:"warnings,omitempty"`
}

// needsCluster lists, by kind, what only the manager can find out.
var needsCluster = map[string][]string{
	v1alpha2.Kind: {
		"whether a change may follow what runs: the version's skew, the engine, the network's ranges, the names in the store",
		"whether the DataStore exists, lets the namespace in, has room, and takes those names",
		"whether the Secrets and ConfigMaps that it names exist, and what they hold",
		"whether Kubernetes accepts the pods and the Service: their own fields, quotas and admission policies",
		"whether the InfraCluster takes the endpoint, and the Gateway the routes",
	},
	templateKind: {"the control planes that a ClusterClass makes from a template, with its patches"},
	"DataStore":  {"whether the store answers, its Secrets and its StorageClass exist, and a change suits its volumes"},
	"Backup":     {"whether a Backup's control plane exists, and its destination can be written"},
}

// All checks each of the manifests, with the others as its context. It changes none of them.
func All(manifests []Manifest, options Options) (Report, error) {
	kinds, err := loadKinds()
	if err != nil {
		return Report{}, err
	}
	known := newNeighbours(manifests, options)
	report := Report{Results: []Result{}}
	for _, manifest := range manifests {
		object := manifest.Object.DeepCopy()
		index := slices.IndexFunc(kinds, func(k kind) bool { return k.isMeantBy(object) })
		if index < 0 && !looksLikeOurs(object) {
			report.OtherKinds++
			continue
		}
		result := Result{Errors: []string{"kind: Hangar has no kind of that name"}}
		if index >= 0 {
			result = known.check(kinds[index], Manifest{manifest.Source, object})
		}
		result.Source, result.Kind = manifest.Source, object.GetKind()
		result.Name = strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
		report.add(result)
	}
	return report, nil
}

// looksLikeOurs says whether an object of an unknown kind has a misspelt one of Hangar's. Other providers share the control planes' group.
func looksLikeOurs(object *unstructured.Unstructured) bool {
	kind := object.GroupVersionKind()
	isKamajis := kind.Group == v1alpha2.GroupVersion.Group && strings.HasPrefix(strings.ToLower(kind.Kind), "kamaji")
	return isKamajis || kind.Group == hangarv1.GroupVersion.Group
}

func (r *Report) add(result Result) {
	r.Results = append(r.Results, result)
	if len(result.Errors) > 0 {
		r.Invalid++
	}
	for _, skipped := range needsCluster[result.Kind] {
		if !slices.Contains(r.Skipped, skipped) {
			r.Skipped = append(r.Skipped, skipped)
		}
	}
}

// check completes the object as the API server would, and finds its problems.
func (n neighbours) check(k kind, manifest Manifest) Result {
	object := manifest.Object
	if k.isNamespaced {
		object.SetNamespace(cmp.Or(object.GetNamespace(), n.Namespace))
	} else {
		object.SetNamespace("")
	}
	if object.GetName() == "" && object.GetGenerateName() != "" {
		object.SetName(names.SimpleNameGenerator.GenerateName(object.GetGenerateName()))
	}
	if problems := k.admit(object); len(problems) > 0 {
		return Result{Errors: messagesOf(problems)}
	}
	switch k.name {
	case v1alpha2.Kind:
		return asTyped(object, func(kcp *v1alpha2.KamajiControlPlane) Result { return n.checkControlPlane(manifest.Source, kcp) })
	case templateKind:
		return asTyped(object, n.checkTemplate)
	case "DataStore":
		return asTyped(object, checkDataStore)
	case "Backup":
		return asTyped(object, checkBackup)
	case "AccessRequest":
		return asTyped(object, checkAccessRequest)
	default:
		return Result{}
	}
}

func asTyped[T any](object *unstructured.Unstructured, check func(*T) Result) Result {
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed); err != nil {
		return Result{Errors: []string{"spec: " + err.Error()}}
	}
	return check(typed)
}

func messagesOf(problems field.ErrorList) (messages []string) {
	for _, problem := range problems {
		// A rule on the whole object has no path, and its message names the field.
		if problem.Field == "" || problem.Field == "<nil>" {
			messages = append(messages, problem.Detail)
		} else {
			messages = append(messages, problem.Error())
		}
	}
	slices.Sort(messages)
	return messages
}
