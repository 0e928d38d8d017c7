// Package tenant talks to a control plane's own API server, and keeps in it what joining and the add-ons need.
package tenant

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/dial"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A tenant's API server is not trusted to answer briefly, or at all.
const requestTimeout = 5 * time.Second

// A Client is one credential's connection to a tenant, for the length of one pass. It caches nothing.
type Client struct {
	// Endpoint is the address that the client dials.
	Endpoint plane.Endpoint

	network    dial.Network
	credential pki.Credential
	transport  *http.Transport
	http       *http.Client
}

// Connect prepares a client. It dials on first use.
func Connect(network dial.Network, endpoint plane.Endpoint, credential pki.Credential) (*Client, error) {
	tlsConfig, err := credential.TLS()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext: network.DialContext, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: requestTimeout, IdleConnTimeout: requestTimeout, MaxResponseHeaderBytes: 64 << 10,
	}
	return &Client{
		Endpoint: endpoint, network: network, credential: credential, transport: transport,
		http: &http.Client{
			Transport: dial.Bounded(transport), Timeout: requestTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// Anonymous returns a second client for the same server, with no certificate of its own.
func (c *Client) Anonymous() (*Client, error) {
	return Connect(c.network, c.Endpoint, pki.Credential{CA: c.credential.CA})
}

// At returns a second client with the same credential, for another address.
func (c *Client) At(endpoint plane.Endpoint) (*Client, error) {
	return Connect(c.network, endpoint, c.credential)
}

// An Opener connects to an API server in a way of its own. It is given the cluster's CA.
type Opener func(ctx context.Context, network dial.Network, ca []byte) (net.Conn, error)

// Through returns a second client with the same credential, whose connections that function opens.
// It takes the server for one at that IP address, and so sends no name. The endpoint is only for messages.
func (c *Client) Through(endpoint plane.Endpoint, server netip.Addr, open Opener) (*Client, error) {
	other, err := c.At(endpoint)
	if err != nil {
		return nil, err
	}
	other.transport.TLSClientConfig.ServerName = server.String()
	other.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return open(ctx, c.network, c.credential.CA)
	}
	return other, nil
}

// Close ends the client's connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Do sends a plain request.
func (c *Client) Do(request *http.Request) (*http.Response, error) { return c.http.Do(request) }

// Host gives typed access to the tenant's built-in kinds.
func (c *Client) Host() (kube.Host, error) {
	config := &rest.Config{Host: c.Endpoint.URL(), QPS: -1, UserAgent: kube.FieldManager, WarningHandlerWithContext: rest.NoWarnings{}}
	config.ContentType = runtime.ContentTypeJSON
	typed, err := client.New(config, client.Options{HTTPClient: c.http, Scheme: scheme.Scheme, Mapper: builtinKinds})
	if err != nil {
		return kube.Host{}, fmt.Errorf("making a client for the tenant: %w", err)
	}
	return kube.Host{Client: typed, Network: c.network, TakeOver: true}, nil
}

// builtinKinds spares each pass the discovery of what every supported version serves.
var builtinKinds = func() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	add := func(scope meta.RESTScope, group string, kinds ...string) {
		for _, kind := range kinds {
			mapper.Add(schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind}, scope)
		}
	}
	add(meta.RESTScopeNamespace, "", "ConfigMap", "Secret", "Pod", "Service", "ServiceAccount", "Endpoints")
	add(meta.RESTScopeRoot, "", "Node")
	add(meta.RESTScopeNamespace, "apps", "Deployment", "DaemonSet")
	add(meta.RESTScopeNamespace, "discovery.k8s.io", "EndpointSlice")
	add(meta.RESTScopeNamespace, "rbac.authorization.k8s.io", "Role", "RoleBinding")
	add(meta.RESTScopeRoot, "rbac.authorization.k8s.io", "ClusterRole", "ClusterRoleBinding")
	add(meta.RESTScopeRoot, "admissionregistration.k8s.io", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
	add(meta.RESTScopeRoot, "flowcontrol.apiserver.k8s.io", "FlowSchema")
	add(meta.RESTScopeRoot, apiServiceKind.Group, apiServiceKind.Kind)
	return mapper
}()
