package kube_test

import (
	"os"
	"testing"

	"github.com/hangar-capi/hangar/internal/test/testenv"
)

var env *testenv.Environment

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
