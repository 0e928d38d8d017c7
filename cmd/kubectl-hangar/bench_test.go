package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/release"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// BenchmarkStatusOfAThousand times the whole program, on copies of a control plane that has really served. The test that makes that one runs first.
func BenchmarkStatusOfAThousand(b *testing.B) {
	const count = 1000
	ctx := b.Context()
	var served v1alpha2.KamajiControlPlaneList
	if err := env.Client.List(ctx, &served); err != nil || len(served.Items) != 1 {
		b.Fatal("Run this with make bench-plugin. ", err)
	}
	original := served.Items[0]
	for i := 1; i < count; i++ {
		kcp := testenv.AsRestored(original.DeepCopy())
		kcp.Name, kcp.OwnerReferences = fmt.Sprint("copy-", i), original.OwnerReferences
		if err := env.Client.Create(ctx, kcp); err != nil {
			b.Fatal(err)
		}
		kcp.Status = *original.Status.DeepCopy()
		if err := env.Client.Status().Update(ctx, kcp); err != nil {
			b.Fatal(err)
		}
	}
	program := filepath.Join(b.TempDir(), release.PluginName)
	if err := os.WriteFile(program, must(release.Of(checkout, "v0.2.7").Plugin(ctx, release.ThisPlatform)), 0o755); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		table := must(toolbox.Output(must(env.Command(ctx, program, "status", "-A"))))
		if rows := strings.Count(table, " Healthy "); rows != count {
			b.Fatalf("%d rows are healthy", rows)
		}
	}
}

func TestAServingClusterIsHealthy(t *testing.T) {
	s := env.NewSite(t)
	tenant := s.Draft("demo").Apply().Serve()
	tenant.RouteEndpoint()
	tenant.AwaitCondition(v1alpha2.EndpointReachableCondition, metav1.ConditionTrue, v1alpha2.ReasonAnswering)
	s.Expect(hangar(s, "status demo")).To(succeeds(`Health: +Healthy\nEndpoint: +https://` + endpoint + `\nVersion: +v1.34.3\nPods: +1 of 1 ready\nStore: +default.*\nCertificates: +the first expires at .*\nLast backup: +none, and no schedule\n$`))
}
