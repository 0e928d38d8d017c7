package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gobuffalo/flect"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/dial"
)

// Remote connects to the cluster of a user's kubeconfig, for those namespaced kinds. A kubeconfig that would
// have the manager run a program, read one of its own files or use a proxy is refused.
func Remote(kubeconfig []byte, network dial.Network, kinds ...schema.GroupVersionKind) (h Host, disconnect func(), err error) {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return h, nil, errors.New("it is not a kubeconfig") // the parser's error may quote a secret
	}
	if RefersToFiles(file) {
		return h, nil, errors.New("it has an exec plugin, an auth provider or a file path")
	}
	for _, cluster := range file.Clusters {
		if cluster.ProxyURL != "" {
			return h, nil, errors.New("a cluster in it has a proxy")
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return h, nil, fmt.Errorf("it is incomplete: %w", err)
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return h, nil, errors.New("its server is not a URL") // the parser's error may quote a password
	}
	address := net.JoinHostPort(strings.ToLower(server.Hostname()), cmp.Or(server.Port(), "443"))
	config.Dial, config.Timeout, config.QPS = network.DialContext, 10*time.Second, -1
	config.Wrap(dial.Bounded)
	config.ContentType = runtime.ContentTypeJSON
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return h, nil, fmt.Errorf("its certificates are damaged: %w", err)
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range kinds {
		// The mapper's own guess would be "gatewaies".
		singular := strings.ToLower(kind.Kind)
		mapper.AddSpecific(kind, kind.GroupVersion().WithResource(flect.Pluralize(singular)), kind.GroupVersion().WithResource(singular), meta.RESTScopeNamespace)
	}
	remote, err := client.New(config, client.Options{HTTPClient: connection, Mapper: mapper, FieldOwner: FieldManager})
	return Host{Client: remote, Network: network, Address: address}, func() { utilnet.CloseIdleConnectionsFor(connection.Transport) }, err
}

// RefersToFiles says whether a kubeconfig names a file or a plugin. It must be asked before a client is made of one, which would read the manager's own files.
func RefersToFiles(config *clientcmdapi.Config) bool {
	for _, user := range config.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil {
			return true
		}
	}
	return slices.ContainsFunc(clientcmd.GetConfigFileReferences(config), func(path *string) bool { return *path != "" })
}
