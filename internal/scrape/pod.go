package scrape

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

var errNoSuchPod = errors.New("no control plane of this manager's has that pod running")

// Get asks one pod's API server for a path, as a user who may read the metrics and the health, and nothing else. It fails unless that answers 200.
func Get(ctx context.Context, host kube.Host, pod types.NamespacedName, path string, header http.Header) (*http.Response, error) {
	address, credential, err := find(ctx, host, pod)
	if err != nil {
		return nil, err
	}
	config, err := credential.TLS()
	if err != nil {
		return nil, err
	}
	config.ServerName = "kubernetes"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.URL()+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	transport := &http.Transport{
		DialContext: host.Network.DialContext, TLSClientConfig: config,
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10,
	}
	response, err := transport.RoundTrip(request)
	if err == nil && response.StatusCode != http.StatusOK {
		_ = response.Body.Close() // none of it is wanted
		return nil, fmt.Errorf("the API server answers %d", response.StatusCode)
	}
	return response, err
}

// find gives the address of a pod's API server, and that user's credential. It reads only from the cache.
func find(ctx context.Context, host kube.Host, key types.NamespacedName) (plane.Endpoint, pki.Credential, error) {
	pod, _ := kube.GetCached[corev1.Pod](ctx, host, key) // a manager for one namespace cannot ask it about others
	if pod == nil || pod.Labels[plane.PodLabel] == "" || pod.Status.PodIP == "" {
		return plane.Endpoint{}, pki.Credential{}, errNoSuchPod
	}
	id := plane.Identity{Namespace: pod.Namespace, Name: pod.Labels[plane.PodLabel]}
	secret, _ := kube.GetCached[corev1.Secret](ctx, host, id.Key(id.MonitoringSecret()))
	if secret == nil {
		return plane.Endpoint{}, pki.Credential{}, errNoSuchPod
	}
	files := pki.Files(secret.Data)
	return plane.Endpoint{Host: pod.Status.PodIP, Port: plane.APIServerPort}, pki.Credential{CA: files["ca.crt"], Client: files.Pair("tls")}, nil
}
