package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1beta1 "k8s.io/apiserver/pkg/apis/apiserver/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file says which of the API server's calls go through the tunnel.

// The API server's names for its kinds of call.
const (
	// toCluster are those to Nodes, pods and Services.
	toCluster = "cluster"
	// toURLs are those to a webhook that has a URL, and to the servers that the callbackFlags name.
	toURLs = "controlplane"
)

// callbackFlags name servers that must answer before a worker can join, or while there is none.
var callbackFlags = []string{
	"authentication-token-webhook-config-file", "authorization-webhook-config-file", "authorization-config", auditWebhookFlag, "tracing-config-file",
}

func egressFlags(p *plane.Plane) args.Flags {
	if p.Spec.Addons.Konnectivity == nil {
		return nil
	}
	return args.Flags{args.Fixed("egress-selector-config-file", egressDir+"/"+egressFile)}
}

// tunnelledCalls has URLs called from a worker too, since a tenant's administrator chooses them.
// The API server cannot tell those from the user's own servers and sidecars. Where there are such, only the NetworkPolicy bounds the calls.
func tunnelledCalls(p *plane.Plane) []string {
	hasCallback := slices.ContainsFunc(callbackFlags, func(flag string) bool { return args.Value(p.Spec.APIServer.ExtraArgs, flag) != "" })
	staysUp := func(container corev1.Container) bool { return container.RestartPolicy != nil }
	hasSidecar := len(p.Spec.Deployment.ExtraContainers) > 0 || slices.ContainsFunc(p.Spec.Deployment.ExtraInitContainers, staysUp)
	if hasCallback || hasSidecar || HasAuditWebhook(p) {
		return []string{toCluster}
	}
	return []string{toCluster, toURLs}
}

func egressConfig(from ingredients) ([]byte, error) {
	config := apiserverv1beta1.EgressSelectorConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiserver.k8s.io/v1beta1", Kind: "EgressSelectorConfiguration"},
	}
	tunnel := apiserverv1beta1.Connection{
		ProxyProtocol: apiserverv1beta1.ProtocolGRPC,
		Transport:     &apiserverv1beta1.Transport{UDS: &apiserverv1beta1.UDSTransport{UDSName: tunnelSocket}},
	}
	for _, calls := range tunnelledCalls(from.plane) {
		config.EgressSelections = append(config.EgressSelections, apiserverv1beta1.EgressSelection{Name: calls, Connection: tunnel})
	}
	return yaml.Marshal(config)
}
