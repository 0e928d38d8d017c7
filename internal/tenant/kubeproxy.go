package tenant

import (
	"cmp"
	"encoding/json"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	kubeproxyv1alpha1 "k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	kubeProxyName = "kube-proxy"
	kubeProxyDir  = "/var/lib/kube-proxy"
	// accountDir is where every pod finds its token and the cluster's CA.
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	// configAnnotation replaces an add-on's pods when its ConfigMap changes.
	configAnnotation = "hangar.cluster.x-k8s.io/config"
)

var kubeProxyKind = metav1.TypeMeta{APIVersion: "kubeproxy.config.k8s.io/v1alpha1", Kind: "KubeProxyConfiguration"}

// kubeProxyConfig holds only Hangar's few settings and the user's, so that the tenant's own kube-proxy fills in its defaults.
func kubeProxyConfig(p *plane.Plane) ([]byte, error) {
	type connection struct {
		Kubeconfig string `json:"kubeconfig"`
	}
	config, err := json.Marshal(struct {
		metav1.TypeMeta  `json:",inline"`
		ClusterCIDR      string     `json:"clusterCIDR"`
		ClientConnection connection `json:"clientConnection"`
	}{kubeProxyKind, p.Network.Pods.String(), connection{kubeProxyDir + "/kubeconfig.conf"}})
	if addon := p.Spec.Addons.KubeProxy; err == nil && addon != nil && addon.Config != nil && len(addon.Config.Raw) > 0 {
		return jsonpatch.MergePatch(config, addon.Config.Raw)
	}
	return config, err
}

func checkKubeProxy(p *plane.Plane) (problems field.ErrorList) {
	path := field.NewPath("spec", "addons", "kubeProxy", "config")
	var parsed kubeproxyv1alpha1.KubeProxyConfiguration
	var unknown []error
	config, err := kubeProxyConfig(p)
	if err == nil {
		unknown, err = strictjson.UnmarshalStrict(config, &parsed)
	}
	if err != nil {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	for _, err := range unknown {
		problems = append(problems, field.Invalid(path, field.OmitValueType{}, err.Error()))
	}
	if parsed.TypeMeta != kubeProxyKind {
		problems = append(problems, field.Forbidden(path, "apiVersion and kind cannot be changed"))
	}
	return problems
}

func kubeProxy(p *plane.Plane, endpoint plane.Endpoint) ([]client.Object, error) {
	config, err := kubeProxyConfig(p)
	if err == nil {
		config, err = yaml.JSONToYAML(config)
	}
	if err != nil {
		return nil, fmt.Errorf("encoding kube-proxy's configuration: %w", err)
	}
	// It dials the endpoint, since the kubernetes Service works only once kube-proxy does.
	kubeconfig, err := yaml.Marshal(clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: "default",
		Clusters:  []clientcmdv1.NamedCluster{{Name: "default", Cluster: clientcmdv1.Cluster{Server: endpoint.URL(), CertificateAuthority: accountDir + "/ca.crt"}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: "default", AuthInfo: clientcmdv1.AuthInfo{TokenFile: accountDir + "/token"}}},
		Contexts:  []clientcmdv1.NamedContext{{Name: "default", Context: clientcmdv1.Context{Cluster: "default", AuthInfo: "default"}}},
	})
	if err != nil {
		return nil, fmt.Errorf("encoding kube-proxy's kubeconfig: %w", err)
	}

	account, subject := serviceAccount(kubeProxyName)
	addon := cmp.Or(p.Spec.Addons.KubeProxy, &v1alpha2.KubeProxy{})
	daemons := onEveryNode(kubeProxyName, placed(kubeProxyPod(p), addon.AddonPods))
	daemons.Spec.Template.Annotations = map[string]string{configAnnotation: kube.Digest(config, kubeconfig)}
	return append(mayRead(metav1.NamespaceSystem, kubeProxyName, kubeProxyName, group(JoinerGroup)),
		account, clusterBinding("kubeadm:node-proxier", "system:node-proxier", subject), daemons,
		&corev1.ConfigMap{
			ObjectMeta: named(metav1.NamespaceSystem, kubeProxyName, map[string]string{"app": kubeProxyName}),
			Data:       map[string]string{"config.conf": string(config), "kubeconfig.conf": string(kubeconfig)},
		}), nil
}

func kubeProxyPod(p *plane.Plane) corev1.PodSpec {
	const lock, modules = "/run/xtables.lock", "/lib/modules"
	return corev1.PodSpec{
		HostNetwork: true,
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers: []corev1.Container{{
			Name: kubeProxyName, Image: p.Images.KubeProxy,
			Command:         []string{"/usr/local/bin/kube-proxy", "--config=" + kubeProxyDir + "/config.conf", "--hostname-override=$(NODE_NAME)"},
			Env:             []corev1.EnvVar{{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}},
			SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts: []corev1.VolumeMount{
				{Name: kubeProxyName, MountPath: kubeProxyDir}, {Name: "xtables-lock", MountPath: lock}, {Name: "lib-modules", MountPath: modules, ReadOnly: true},
			},
		}},
		Volumes: []corev1.Volume{
			configVolume(kubeProxyName),
			{Name: "xtables-lock", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: lock, Type: new(corev1.HostPathFileOrCreate)}}},
			{Name: "lib-modules", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: modules}}},
		},
	}
}
