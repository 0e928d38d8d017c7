package tenant

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

const (
	coreDNSName     = "coredns"
	coreDNSReplicas = 2
	coreDNSDir      = "/etc/coredns"

	// lameDuck is how long CoreDNS goes on answering once it is told to stop. It has to outlast the three failures of the readiness probe.
	// Until those, kube-proxy keeps the pod's connection tracking entries, and a query from a port that was used lately still goes to it.
	// It has to end within the pod's grace period of 30 s.
	lameDuck = 20 * time.Second
)

// corefile takes lameDuck, and the cluster's domain, which has been checked to be a DNS name.
const corefile = `.:53 {
    errors
    health {
        lameduck %s
    }
    ready
    kubernetes %s in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf {
        max_concurrent 1000
    }
    cache 30
    loop
    reload
    loadbalance
}
`

var dnsPorts = []corev1.ContainerPort{
	{Name: "dns", Protocol: corev1.ProtocolUDP, ContainerPort: 53},
	{Name: "dns-tcp", Protocol: corev1.ProtocolTCP, ContainerPort: 53},
	{Name: "metrics", Protocol: corev1.ProtocolTCP, ContainerPort: 9153},
}

func dnsLabels() map[string]string { return map[string]string{"k8s-app": "kube-dns"} }

func (c *Contents) addCoreDNS(p *plane.Plane) {
	if p.Spec.Addons.CoreDNS == nil {
		c.add(false, append(coreDNS(p), dnsService(p), &appsv1.Deployment{ObjectMeta: named(metav1.NamespaceSystem, interimDNSName)}))
		return
	}
	c.add(true, coreDNS(p))
	c.DNSService = dnsService(p)
}

func coreDNS(p *plane.Plane) []client.Object {
	const role = "system:coredns"
	account, subject := serviceAccount(coreDNSName)
	addon := cmp.Or(p.Spec.Addons.CoreDNS, &v1alpha2.CoreDNS{})
	follow := []string{"list", "watch"}
	return []client.Object{
		account,
		clusterRole(role,
			rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"endpoints", "services", "pods", "namespaces"}, Verbs: follow},
			rbacv1.PolicyRule{APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: follow}),
		clusterBinding(role, role, subject),
		&corev1.ConfigMap{ObjectMeta: named(metav1.NamespaceSystem, coreDNSName), Data: map[string]string{"Corefile": fmt.Sprintf(corefile, lameDuck, p.Network.Domain) + extraZones(p)}},
		&appsv1.Deployment{ObjectMeta: named(metav1.NamespaceSystem, coreDNSName, dnsLabels()), Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(coreDNSReplicas)),
			Selector: &metav1.LabelSelector{MatchLabels: dnsLabels()},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: dnsLabels()}, Spec: placed(coreDNSPod(p), addon.AddonPods)},
		}},
	}
}

// keepScale lets the tenant's administrator, or an autoscaler, run more DNS servers than Hangar does.
func keepScale(wanted, running *appsv1.Deployment) *appsv1.Deployment {
	if running.Spec.Replicas == nil || *running.Spec.Replicas <= coreDNSReplicas {
		return wanted
	}
	scaled := wanted.DeepCopy()
	scaled.Spec.Replicas = running.Spec.Replicas
	return scaled
}

func extraZones(p *plane.Plane) string {
	return cmp.Or(p.Spec.Addons.CoreDNS, &v1alpha2.CoreDNS{}).ExtraConfig
}

// checkCoreDNS catches the commonest slip. A running CoreDNS keeps its last good configuration through any other, and logs it.
func checkCoreDNS(p *plane.Plane) field.ErrorList {
	if zones := extraZones(p); strings.Count(zones, "{") != strings.Count(zones, "}") {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "addons", "coreDNS", "extraConfig"), field.OmitValueType{}, "its braces do not match")}
	}
	return nil
}

func dnsService(p *plane.Plane) *corev1.Service {
	addresses := plane.Strings(p.Network.DNS)
	service := &corev1.Service{
		ObjectMeta: named(metav1.NamespaceSystem, "kube-dns", dnsLabels(), map[string]string{"kubernetes.io/name": "CoreDNS"}),
		Spec:       corev1.ServiceSpec{Selector: dnsLabels(), ClusterIP: addresses[0], ClusterIPs: addresses},
	}
	if len(addresses) > 1 {
		service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	for _, port := range dnsPorts {
		service.Spec.Ports = append(service.Spec.Ports,
			corev1.ServicePort{Name: port.Name, Protocol: port.Protocol, Port: port.ContainerPort, TargetPort: intstr.FromInt32(port.ContainerPort)})
	}
	return service
}

func coreDNSPod(p *plane.Plane) corev1.PodSpec {
	get := func(port int32, path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(port), Path: path}}
	}
	resources := podspec.Resources(corev1.ResourceRequirements{}, "100m", "70Mi")
	resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("170Mi")}
	return corev1.PodSpec{
		ServiceAccountName: coreDNSName,
		PriorityClassName:  "system-cluster-critical",
		DNSPolicy:          corev1.DNSDefault,
		Affinity:           podspec.PreferApart(nil, dnsLabels()),
		Tolerations:        []corev1.Toleration{{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}},
		// With this, port 53 opens to a user other than root whether or not the image's program carries the capability.
		SecurityContext: &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "53"}}},
		Volumes:         []corev1.Volume{configVolume(coreDNSName)},
		Containers: []corev1.Container{{
			Name: coreDNSName, Image: p.Images.CoreDNS, Args: []string{"-conf", coreDNSDir + "/Corefile"},
			Ports:           dnsPorts,
			Resources:       resources,
			SecurityContext: podspec.Confined("NET_BIND_SERVICE"),
			VolumeMounts:    []corev1.VolumeMount{{Name: coreDNSName, MountPath: coreDNSDir, ReadOnly: true}},
			LivenessProbe:   &corev1.Probe{ProbeHandler: get(8080, "/health"), InitialDelaySeconds: 60, TimeoutSeconds: 5, FailureThreshold: 5},
			ReadinessProbe:  &corev1.Probe{ProbeHandler: get(8181, "/ready"), PeriodSeconds: 3, TimeoutSeconds: 3},
		}},
	}
}
