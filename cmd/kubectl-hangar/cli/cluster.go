package cli

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// fieldManager is the name under which the plugin writes. Flux takes back the edits of any whose name starts with kubectl.
const fieldManager = "hangar-cli"

// connect makes the client of the management cluster, and returns the namespace that kubectl would use.
func (a *app) connect() (namespace string, err error) {
	namespace, _, err = a.kubeFlags.ToRawKubeConfigLoader().Namespace()
	if err != nil || a.client != nil {
		return namespace, err
	}
	config, err := a.restConfig()
	if err != nil {
		return "", err
	}
	scheme := runtime.NewScheme()
	err = errors.Join(clientgoscheme.AddToScheme(scheme), clusterv1.AddToScheme(scheme), v1alpha2.AddToScheme(scheme), hangarv1.AddToScheme(scheme))
	if err != nil {
		return "", err
	}
	a.client, err = client.NewWithWatch(config, client.Options{Scheme: scheme, FieldOwner: fieldManager})
	return namespace, err
}

func (a *app) restConfig() (*rest.Config, error) {
	config, err := a.kubeFlags.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.WarningHandler = rest.NewWarningWriter(a.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	return config, nil
}

// get reads an object of the present namespace, or one that has none.
func (a *app) get(ctx context.Context, name string, into client.Object) error {
	namespace, err := a.connect()
	if err != nil {
		return err
	}
	defer a.whileSlow(says("Waiting for the management cluster"))()
	return explain(a.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into))
}

func (a *app) list(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	defer a.whileSlow(says("Waiting for the management cluster"))()
	return explain(a.client.List(ctx, into, options...))
}

func (a *app) create(ctx context.Context, object client.Object) error {
	defer a.whileSlow(says("Waiting for the management cluster"))()
	return explain(a.client.Create(ctx, object))
}

// errNoControlPlane comes with the error on one that does not exist.
var errNoControlPlane = errors.New("there is no control plane")

func (a *app) controlPlane(ctx context.Context, name string) (*v1alpha2.KamajiControlPlane, error) {
	kcp := &v1alpha2.KamajiControlPlane{}
	err := a.get(ctx, name, kcp)
	if apierrors.IsNotFound(err) {
		namespace, _ := a.connect() // it has just succeeded
		return nil, fmt.Errorf("%w %s in the namespace %s. kubectl hangar status -A lists them all", errNoControlPlane, name, namespace)
	}
	return kcp, err
}

// explain names the usual cause of a kind that the cluster does not have.
func explain(err error) error {
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("this cluster lacks Hangar's CRDs. Is the context that of the management cluster? (%s)", err.Error())
	}
	return err
}

func nameOf(object client.Object) string {
	if object.GetNamespace() == "" {
		return object.GetName()
	}
	return object.GetNamespace() + "/" + object.GetName()
}
