//go:build linux

// Package drill gives a tenant what real ones have, a webhook, an aggregated API and someone reading logs, and counts what fails.
package drill

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/e2e/lab"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// name is that of the workload's namespace, and of its objects.
const name = "drill"

// workload is a server, and its Service.
const workload = `
{apiVersion: v1, kind: Namespace, metadata: {name: drill}}
---
{apiVersion: v1, kind: Secret, metadata: {namespace: drill, name: drill}, data: {tls.crt: $CERT, tls.key: $KEY}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: drill, name: drill, labels: {app: drill}}
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - {name: app, image: $IMAGE, args: [serve, /tls], volumeMounts: [{name: tls, mountPath: /tls}]}
  volumes: [{name: tls, secret: {secretName: drill}}]
---
{apiVersion: v1, kind: Service, metadata: {namespace: drill, name: drill}, spec: {selector: {app: drill}, ports: [{port: 443, targetPort: 8443}]}}
`

// callers have the API server call the workload.
const callers = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: drill}
webhooks:
- name: drill.lab.test
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]
  objectSelector: {matchLabels: {app: drill}}
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]
  clientConfig: {service: {namespace: drill, name: drill, path: /admit}, caBundle: $CA}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.lab.test}
spec: {group: lab.test, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: drill, name: drill}, caBundle: $CA}
`

// Install starts the workload on the tenant's worker, and waits until each kind of request works.
func Install(ctx context.Context, l lab.Lab, tenant *rest.Config) error {
	c, clientErr := lab.NewClient(tenant)
	clientset, clientsetErr := kubernetes.NewForConfig(tenant)
	values, valuesErr := newValues()
	images, imageErr := lab.AppImages(ctx)
	if err := errors.Join(clientErr, clientsetErr, valuesErr, imageErr); err != nil {
		return err
	}
	if err := l.LoadOnWorkers(ctx, c, images...); err != nil {
		return err
	}
	if err := create(ctx, c, workload, values); err != nil {
		return err
	}
	// A call that comes before kube-proxy's rule leaves a connection tracking entry that leads nowhere.
	// For two minutes it would fail any later call that happens to get the same source port.
	if err := lab.Await(ctx, 5*time.Minute, func(ctx context.Context) error { return checkRouted(ctx, l, c) }); err != nil {
		return err
	}
	if err := create(ctx, c, callers, values); err != nil {
		return err
	}
	return lab.Await(ctx, 5*time.Minute, func(ctx context.Context) error {
		return errors.Join(callWebhook(ctx, clientset), callAggregatedAPI(ctx, clientset), discoverAggregatedAPI(ctx, clientset))
	})
}

// checkRouted fails unless kube-proxy on each worker leads the Service to its pod.
func checkRouted(ctx context.Context, l lab.Lab, tenant client.Client) error {
	return eachWorkersRules(ctx, l, tenant, func(worker, rules string) error {
		if !strings.Contains(rules, name+"/"+name) {
			return fmt.Errorf("kube-proxy on %s has no rule for the workload", worker)
		}
		return nil
	})
}

// eachWorkersRules checks the rules that kube-proxy has made on each worker.
func eachWorkersRules(ctx context.Context, l lab.Lab, tenant client.Client, check func(worker, rules string) error) error {
	var workers corev1.NodeList
	if err := tenant.List(ctx, &workers); err != nil {
		return err
	}
	for _, worker := range workers.Items {
		rules, err := l.Node(worker.Name).Run(ctx, "iptables-nft-save", "--table", "nat")
		if err != nil {
			return err
		}
		if err := check(worker.Name, rules); err != nil {
			return err
		}
	}
	return nil
}

func create(ctx context.Context, tenant client.Client, manifest string, values map[string]string) error {
	objects, err := fixtures.Parse([]byte(os.Expand(manifest, func(variable string) string { return values[variable] })))
	if err != nil {
		return err
	}
	for _, object := range objects {
		// A pod is refused until its namespace has a service account.
		if err := lab.Await(ctx, time.Minute, func(ctx context.Context) error { return client.IgnoreAlreadyExists(tenant.Create(ctx, object)) }); err != nil {
			return err
		}
	}
	return nil
}

// newValues makes the manifests' variables.
func newValues() (map[string]string, error) {
	ca, err := pki.NewAuthority(name, time.Now())
	if err != nil {
		return nil, err
	}
	serving, err := pki.Leaf{Issuer: ca, User: name, Hosts: []string{name + "." + name + ".svc"}}.Issue(time.Now())
	if err != nil {
		return nil, err
	}
	encode := base64.StdEncoding.EncodeToString
	return map[string]string{"IMAGE": `"` + lab.AppImage + `"`, "CA": encode(ca.Bundle()), "CERT": encode(serving.Cert), "KEY": encode(serving.Key)}, nil
}
