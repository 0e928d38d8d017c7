package gate_test

import (
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const (
	isTrue  = metav1.ConditionTrue
	isFalse = metav1.ConditionFalse
)

var env *testenv.Environment

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }
