//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/e2e/drill"
	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

const directions = `
%s
Its status:              bin/lab run kubectl hangar status demo
The management cluster:  bin/lab run kubectl get clusters,kamajicontrolplanes,machines
The new cluster:         bin/lab run kubectl --kubeconfig %s get pods -A
When you are done:       make demo-down
`

func demo(ctx context.Context, l lab.Lab) error {
	if err := startManagement(ctx, l); err != nil {
		return err
	}
	management := l.Management()
	admin, err := management.Client()
	if err != nil {
		return err
	}
	example := fixtures.Example{Namespace: metav1.NamespaceDefault, Name: "demo", Version: toolbox.KubernetesVersion, Replicas: 1, Workers: 1}
	if err := l.Stage("Applying the Hetzner example", func() error { return example.Create(ctx, admin) }); err != nil {
		return err
	}
	for _, stage := range []struct{ name, condition string }{
		{"Publishing the endpoint", v1alpha2.EndpointPublishedCondition},
		{"Starting the shared etcd", v1alpha2.DataStoreReadyCondition},
		{"Starting the API server", v1alpha2.APIServerReadyCondition},
		{"Proving that workers can join", v1alpha2.WorkersCanJoinCondition},
	} {
		if err := l.Stage(stage.name, func() error { return awaitCondition(ctx, admin, example, stage.condition) }); err != nil {
			return err
		}
	}

	kubeconfig := filepath.Join(l.Dir(), example.Name+".kubeconfig")
	text, err := management.Clusterctl(ctx, "get", "kubeconfig", example.Name)
	err = errors.Join(err, os.WriteFile(kubeconfig, []byte(text), 0o600))
	if err != nil {
		return err
	}
	if err := l.Stage("Joining a worker", func() error {
		return lab.Await(ctx, 10*time.Minute, func(ctx context.Context) error {
			_, err := management.Run(ctx, "kubectl", "wait", "machinedeployments", "--all", "--for=jsonpath={.status.readyReplicas}=1", "--timeout=1m")
			return err
		})
	}); err != nil {
		return err
	}
	if err := tryRollout(ctx, l, example, []byte(text)); err != nil {
		return err
	}
	nodes, err := management.Run(ctx, "kubectl", "--kubeconfig", kubeconfig, "get", "nodes")
	fmt.Printf(directions, nodes, kubeconfig)
	return err
}

// tryRollout replaces the control plane's pod while a workload depends on it, and fails if a request does.
func tryRollout(ctx context.Context, l lab.Lab, example fixtures.Example, kubeconfig []byte) error {
	admin, adminErr := l.Management().Client()
	tenant, tenantErr := l.Management().ConfigFrom(kubeconfig)
	if err := errors.Join(adminErr, tenantErr); err != nil {
		return err
	}
	if err := l.Stage("Running a workload behind a fail-closed webhook", func() error { return drill.Install(ctx, l, tenant) }); err != nil {
		return err
	}
	return l.Stage("Replacing the control plane's pod under that workload", func() error {
		report, err := drill.During(ctx, tenant, func() error {
			return drill.Roll(ctx, admin, client.ObjectKey{Namespace: example.Namespace, Name: example.Name})
		})
		fmt.Println(" ", report)
		return err
	})
}

func awaitCondition(ctx context.Context, admin client.Client, example fixtures.Example, name string) error {
	return lab.Await(ctx, 10*time.Minute, func(ctx context.Context) error {
		var kcp v1alpha2.KamajiControlPlane
		if err := admin.Get(ctx, client.ObjectKey{Namespace: example.Namespace, Name: example.Name}, &kcp); err != nil {
			return err
		}
		if !meta.IsStatusConditionTrue(kcp.Status.Conditions, name) {
			return fmt.Errorf("%s is not true: %+v", name, meta.FindStatusCondition(kcp.Status.Conditions, name))
		}
		return nil
	})
}
