package tenant

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// JoinerGroup is the group of the tokens that Cluster API gives to workers.
	JoinerGroup = "system:bootstrappers:kubeadm:default-node-token"
	// AdminGroup is the group of the administrator's certificate.
	AdminGroup = "kubeadm:cluster-admins"
	nodeGroup  = "system:nodes"
)

// The ConfigMaps that a joining worker reads.
const (
	KubeadmConfig = "kubeadm-config"
	KubeletConfig = "kubelet-config"
)

// clusterConfiguration holds only fields that every supported version of kubeadm knows.
type clusterConfiguration struct {
	metav1.TypeMeta      `json:",inline"`
	KubernetesVersion    string     `json:"kubernetesVersion"`
	ClusterName          string     `json:"clusterName"`
	ControlPlaneEndpoint string     `json:"controlPlaneEndpoint"`
	ImageRepository      string     `json:"imageRepository"`
	Networking           networking `json:"networking"`
}

type networking struct {
	DNSDomain     string `json:"dnsDomain"`
	ServiceSubnet string `json:"serviceSubnet"`
	PodSubnet     string `json:"podSubnet"`
}

// joinConfigs are the ConfigMaps that kubeadm join reads: cluster-info, and those that depend on the version.
func joinConfigs(p *plane.Plane, endpoint plane.Endpoint, ca []byte) (info client.Object, versioned []client.Object, err error) {
	kubelet, problems := kubeletConfig(p)
	if len(problems) > 0 {
		return nil, nil, plane.InvalidSpec(problems)
	}
	var objects []client.Object
	for _, config := range []struct {
		namespace, name, key string
		document             any
	}{
		// Only this one key is ours, so the signatures that the controller manager adds beside it stay.
		{metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo, bootstrapapi.KubeConfigKey, clientcmdv1.Config{
			APIVersion: "v1", Kind: "Config",
			Clusters: []clientcmdv1.NamedCluster{{Cluster: clientcmdv1.Cluster{Server: endpoint.URL(), CertificateAuthorityData: ca}}},
		}},
		{metav1.NamespaceSystem, KubeadmConfig, "ClusterConfiguration", clusterConfiguration{
			TypeMeta:          metav1.TypeMeta{APIVersion: "kubeadm.k8s.io/v1beta4", Kind: "ClusterConfiguration"},
			KubernetesVersion: p.Version.Text, ClusterName: p.Cluster, ControlPlaneEndpoint: endpoint.String(), ImageRepository: p.Images.Registry,
			Networking: networking{DNSDomain: p.Network.Domain, ServiceSubnet: p.Network.Services.String(), PodSubnet: p.Network.Pods.String()},
		}},
		{metav1.NamespaceSystem, KubeletConfig, "kubelet", kubelet},
	} {
		text, err := yaml.Marshal(config.document)
		if err != nil {
			return nil, nil, fmt.Errorf("encoding %s: %w", config.name, err)
		}
		objects = append(objects, &corev1.ConfigMap{ObjectMeta: named(config.namespace, config.name), Data: map[string]string{config.key: string(text)}})
	}
	return objects[0], objects[1:], nil
}

// joinRights are the roles and bindings that kubeadm would have made, under its names.
func joinRights() []client.Object {
	const requests = "system:certificates.k8s.io:certificatesigningrequests:"
	joiners, nodes := group(JoinerGroup), group(nodeGroup)
	objects := []client.Object{
		clusterBinding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", joiners),
		clusterBinding("kubeadm:node-autoapprove-bootstrap", requests+"nodeclient", joiners),
		clusterBinding("kubeadm:node-autoapprove-certificate-rotation", requests+"selfnodeclient", nodes),
		clusterRole("kubeadm:get-nodes", rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}}),
		clusterBinding("kubeadm:get-nodes", "kubeadm:get-nodes", joiners),
		clusterBinding(AdminGroup, "cluster-admin", group(AdminGroup)),
		clusterBinding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", user(plane.KubeletClient)),
	}
	objects = append(objects, mayRead(metav1.NamespacePublic, "kubeadm:bootstrap-signer-clusterinfo", bootstrapapi.ConfigMapClusterInfo, user("system:anonymous"))...)
	objects = append(objects, mayRead(metav1.NamespaceSystem, "kubeadm:nodes-kubeadm-config", KubeadmConfig, joiners, nodes)...)
	return append(objects, mayRead(metav1.NamespaceSystem, "kubeadm:kubelet-config", KubeletConfig, joiners, nodes)...)
}
