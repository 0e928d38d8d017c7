package plane

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// The ports of the node proxy's sidecar, on the pod and on the Service.
// The tunnel has a port and a name of its own, so that its agents can reach a new pod before anyone else does.
const (
	NodeProxyPort           = 8140
	NodeProxyPortName       = "node-proxy"
	NodeProxyTunnelPort     = 8141
	NodeProxyTunnelPortName = "node-proxy-tunnel"
	// NodeProxyMetricsPort is the proxy's on a worker too.
	NodeProxyMetricsPort = 8142
)

const (
	// NodeProxyName names the proxy's DaemonSet.
	NodeProxyName = "hangar-node-proxy"
	// NodeProxyProgram is the path of the proxy's and the sidecar's program in Hangar's image.
	NodeProxyProgram = "/hangar-proxy"

	// An EndpointSlice may not hold a loopback or a link-local address. These two are in ranges that the internet does not route.
	defaultProxyIPv4 = "240.0.0.1"
	defaultProxyIPv6 = "fd68:616e:6761::1"

	defaultMaxConnections = 20_000
)

// NodeProxyPath is the add-on's field.
var NodeProxyPath = field.NewPath("spec", "addons", "nodeProxy")

// NodeProxy is what addons.nodeProxy comes to. It is empty without the add-on.
type NodeProxy struct {
	// Address is where the proxy listens on every worker.
	Address netip.Addr
	// Name is the one under which the router gets the pods' connections, and TunnelName the agents'. That is empty without a tunnel.
	Name, TunnelName string
	MaxConnections   int32
}

// IsOn says whether the spec has the add-on.
func (n NodeProxy) IsOn() bool { return n.Address.IsValid() }

// API is where the kubernetes Service leads. Its port is the usual one, which NetworkPolicies tend to allow.
func (n NodeProxy) API() Endpoint { return Endpoint{Host: n.Address.String(), Port: APIServerPort} }

// Tunnel is where the tunnel's agents dial.
func (n NodeProxy) Tunnel() Endpoint {
	return Endpoint{Host: n.Address.String(), Port: KonnectivityPort}
}

// NodeProxyImage is the image of the proxy and its sidecar, given the manager's own.
func (p *Plane) NodeProxyImage(own string) string {
	wanted := orZero(p.Spec.Addons.NodeProxy).Image
	if wanted == "" {
		return p.mirror.copyOf(own)
	}
	_, wantedVersion := splitImage(wanted)
	if wantedVersion != "" {
		return wanted
	}
	_, ownVersion := splitImage(own)
	return wanted + ownVersion
}

// splitImage cuts an image's name before its tag or digest. The second part keeps its colon or its @.
func splitImage(image string) (repository, version string) {
	parsed, _ := reference.Parse(image) // what is no image has no version
	named, isNamed := parsed.(reference.Named)
	if !isNamed {
		return image, ""
	}
	return named.Name(), strings.TrimPrefix(image, named.Name())
}

// copyOf is where the mirror has an image. One that comes from the mirror's host already stays as it is.
func (m Mirror) copyOf(image string) string {
	named, err := reference.ParseNormalizedNamed(image)
	mirrorsHost, _, _ := strings.Cut(string(m), "/")
	if m == "" || err != nil || reference.Domain(named) == mirrorsHost {
		return image
	}
	_, version := splitImage(image)
	return m.Registry("") + "/" + reference.Path(named) + version
}

// resolveNodeProxy needs the network and the hostname to have been resolved.
func resolveNodeProxy(p *Plane) (NodeProxy, field.ErrorList) {
	wanted := p.Spec.Addons.NodeProxy
	if wanted == nil {
		return NodeProxy{}, nil
	}
	if router, _ := RoutedHostname(p.Spec.Network); router == "" {
		return NodeProxy{}, field.ErrorList{field.Forbidden(NodeProxyPath, "needs spec.network.gateway or spec.network.ingress, which it leads through")}
	}
	if !p.Routed.IsSet() || len(p.Network.Services) == 0 {
		return NodeProxy{}, nil // those have problems of their own
	}
	proxy := NodeProxy{
		Name:           cmp.Or(strings.ToLower(wanted.Hostname), "pods-"+p.Routed.Host),
		MaxConnections: cmp.Or(wanted.MaxConnections, defaultMaxConnections),
	}
	if p.Spec.Addons.Konnectivity != nil {
		proxy.TunnelName = cmp.Or(strings.ToLower(wanted.TunnelHostname), "tunnel-"+p.Routed.Host)
	}
	var addressProblems field.ErrorList
	proxy.Address, addressProblems = resolveProxyAddress(wanted.Address, p.Network)
	return proxy, slices.Concat(addressProblems, checkProxyNames(p, proxy), checkProxyPorts(p), checkProxyImage(wanted))
}

func resolveProxyAddress(text string, network Network) (netip.Addr, field.ErrorList) {
	primary := network.Services[0]
	usual := defaultProxyIPv6
	if primary.Addr().Is4() {
		usual = defaultProxyIPv4
	}
	text = cmp.Or(text, usual)
	address, err := netip.ParseAddr(text)
	var problem string
	switch {
	case err != nil || address.Zone() != "" || address.Is4In6() || !address.IsGlobalUnicast():
		problem = "must be an IP address, and no loopback, link-local or multicast one"
	case address.Is4() != primary.Addr().Is4():
		problem = "must be in the IP family of the service range " + primary.String()
	case network.Services.Contains(address):
		problem = "must lie outside the service range " + network.Services.String()
	case network.Pods.Contains(address):
		problem = "must lie outside the pod range " + network.Pods.String()
	default:
		return address, nil
	}
	return address, field.ErrorList{field.Invalid(NodeProxyPath.Child("address"), text, problem)}
}

func checkProxyNames(p *Plane, proxy NodeProxy) (problems field.ErrorList) {
	taken := []string{p.Routed.Host, strings.ToLower(p.Stated.Host)}
	check := func(path *field.Path, name string) {
		hasLongLabel := slices.ContainsFunc(strings.Split(name, "."), func(label string) bool { return len(label) > validation.DNS1123LabelMaxLength })
		switch {
		case !IsName(name) || hasLongLabel:
			problems = append(problems, field.Invalid(path, name, "must be a DNS name with no port, and with at most 63 characters between dots"))
		case slices.Contains(taken, name):
			problems = append(problems, field.Invalid(path, name, "must differ from the cluster's other names"))
		}
		taken = append(taken, name)
	}
	check(NodeProxyPath.Child("hostname"), proxy.Name)
	if proxy.TunnelName != "" {
		check(NodeProxyPath.Child("tunnelHostname"), proxy.TunnelName)
	} else if p.Spec.Addons.NodeProxy.TunnelHostname != "" {
		problems = append(problems, field.Forbidden(NodeProxyPath.Child("tunnelHostname"), "needs spec.addons.konnectivity"))
	}
	return problems
}

func checkProxyPorts(p *Plane) (problems field.ErrorList) {
	onService := []int32{p.APIPort, orZero(p.Spec.Addons.Konnectivity).Server.Port}
	for _, extra := range p.Spec.Network.AdditionalServicePorts {
		onService = append(onService, extra.Port)
	}
	for _, port := range []int32{NodeProxyPort, NodeProxyTunnelPort} {
		if slices.Contains(onService, port) {
			problems = append(problems, field.Forbidden(NodeProxyPath, fmt.Sprintf("needs port %d of the Service, which the spec uses for something else", port)))
		}
	}
	if port := p.Spec.Addons.NodeProxy.MetricsPort; port == APIServerPort || port == KonnectivityPort {
		problems = append(problems, field.Invalid(NodeProxyPath.Child("metricsPort"), port, "is one of the proxy's own ports"))
	}
	return problems
}

func checkProxyImage(wanted *v1alpha2.NodeProxy) field.ErrorList {
	problems := checkPullSecrets(wanted.ImagePullSecrets, NodeProxyPath.Child("imagePullSecrets"))
	if _, err := reference.ParseNormalizedNamed(wanted.Image); wanted.Image != "" && err != nil {
		problems = append(problems, field.Invalid(NodeProxyPath.Child("image"), wanted.Image, "must be an image's name, with no scheme"))
	}
	return problems
}

func checkPullSecrets(secrets []corev1.LocalObjectReference, path *field.Path) (problems field.ErrorList) {
	for i, secret := range secrets {
		if len(validation.IsDNS1123Subdomain(secret.Name)) > 0 {
			problems = append(problems, field.Invalid(path.Index(i).Child("name"), secret.Name, "must be the name of a Secret"))
		}
	}
	return problems
}
