// Package planetest makes control planes for the tests of pure code.
package planetest

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

var update = flag.Bool("update", false, "write the golden files")

// Resolve resolves a spec and a Cluster's clusterNetwork, both in YAML. The version is v1.34.3 unless the spec has one.
func Resolve(t *testing.T, spec, network string) (*plane.Plane, field.ErrorList) {
	t.Helper()
	kcp := &v1alpha2.KamajiControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "demo-cp", UID: "plane-uid"}}
	kcp.Spec.Version = "v1.34.3"
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "demo", UID: "cluster-uid"}}
	if err := yaml.UnmarshalStrict([]byte(spec), &kcp.Spec); err != nil {
		t.Fatal(err)
	}
	if err := yaml.UnmarshalStrict([]byte(network), &cluster.Spec.ClusterNetwork); err != nil {
		t.Fatal(err)
	}
	return plane.Resolve(kcp, cluster, "")
}

// Valid is Resolve for a spec that must have no problems.
func Valid(t *testing.T, spec, network string) *plane.Plane {
	t.Helper()
	p, problems := Resolve(t, spec, network)
	if len(problems) > 0 {
		t.Fatal(problems.ToAggregate())
	}
	return p
}

// Golden compares a value's YAML with a file in testdata. go test -update writes the file.
func Golden[T any](t *testing.T, name string, value T) {
	t.Helper()
	got, err := yaml.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join("testdata", name+".yaml")
	if *update {
		if err := os.WriteFile(file, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if difference := cmp.Diff(string(want), string(got)); difference != "" {
		t.Errorf("%s differs (-want +got):\n%s", file, difference)
	}
}

// Random is the source for a property test. Its seed is fixed, so that a failure repeats.
func Random() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// Pick returns one of the choices.
func Pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
