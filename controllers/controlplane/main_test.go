package controlplane_test

import (
	"flag"
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const (
	isTrue    = metav1.ConditionTrue
	isFalse   = metav1.ConditionFalse
	isUnknown = metav1.ConditionUnknown
)

var (
	slow      = flag.Bool("slow", false, "Tries every fault at every write.")
	env       *testenv.Environment
	allocated = plane.Endpoint{Host: testenv.Address, Port: 6443}
)

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
