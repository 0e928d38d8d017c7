package testenv

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/kine"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
)

// This file stands in for Kamaji's program: it makes a tenant's objects once, with Kamaji's names, owners and finalizers.
// RunPod runs its Deployment like any other. The lab's scenarios have the real program.

// KamajisOwnHost is in the serving certificate of each such tenant, and in no spec.
const KamajisOwnHost = "kept.example"

// The tenants share one key for their tokens, since it is slow to make.
var kamajisTokenKey = sync.OnceValues(pki.NewTokenKey)

// TenantControlPlane is a blank one of the tenant's name.
func (t *Tenant) TenantControlPlane() *unstructured.Unstructured {
	return fixtures.Object(kamaji.Kind.GroupVersion().String(), kamaji.Kind.Kind, t.Namespace, t.Plane.Name)
}

// KamajisSchema names the tenant's place and its login in Kamaji's store.
func (t *Tenant) KamajisSchema() string {
	return cmp.Or(t.Plane.Spec.DataStoreSchema, "k-"+t.Plane.Name)
}

// UnderKamaji applies the tenant with that engine, and gives it what Kamaji would. Its Cluster is initialized, and it has no pod yet.
func (t *Tenant) UnderKamaji(store *KamajiStore) *Tenant {
	t.T.Helper()
	t.Plane.Spec.Engine, t.Plane.Spec.DataStoreName, t.Plane.Spec.Addons.KubeProxy.Config = v1alpha2.EngineKamaji, store.Name, nil
	t.Apply()
	object := Await(t.Site, t.Plane.Name, t.TenantControlPlane())
	t.Patch(object, `{"metadata": {"finalizers": ["finalizer.kamaji.clastix.io", "finalizer.kamaji.clastix.io/soot"]}}`)
	create := func(suffix string, child client.Object) {
		child.SetNamespace(t.Namespace)
		child.SetName(t.Plane.Name + suffix)
		child.SetLabels(map[string]string{plane.PodLabel: t.Plane.Name, "kamaji.clastix.io/project": "kamaji"})
		child.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(object, kamaji.Kind)})
		t.Expect(t.Client.Create(t.T.Context(), child, client.FieldOwner("kamaji"))).To(gomega.Succeed())
	}

	config, certificate := store.grant(t.Site, t.KamajisSchema())
	create("-datastore-config", &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{"finalizer.kamaji.clastix.io/datastore-secret"}}, Data: config})
	create("-datastore-certificate", &corev1.Secret{Data: certificate})
	for suffix, files := range t.kamajisKeys() {
		create(suffix, &corev1.Secret{Data: files})
	}
	create("", &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Annotations: t.Plane.Spec.Network.ServiceAnnotations},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{plane.PodLabel: t.Plane.Name}, Ports: []corev1.ServicePort{
			{Name: plane.APIPortName, Port: plane.APIServerPort, TargetPort: intstr.FromInt32(plane.APIServerPort)},
			{Name: plane.TunnelPortName, Port: plane.KonnectivityPort, TargetPort: intstr.FromInt32(plane.KonnectivityPort)},
		}},
	})
	t.Allocate(Address)
	create("", t.kamajisDeployment(store))
	t.Patch(object, strings.NewReplacer("NAME", t.Plane.Name, "STORE", store.Name, "DRIVER", string(store.Driver), "SCHEMA", t.KamajisSchema(), "VERSION", t.Plane.Spec.Version).Replace(`{"status": {
		"controlPlaneEndpoint": "`+Address+`:6443", "kubeconfig": {"admin": {"secretName": "NAME-admin-kubeconfig"}},
		"certificates": {"ca": {"secretName": "NAME-ca"}, "frontProxyCA": {"secretName": "NAME-front-proxy-ca-certificate"},
			"sa": {"secretName": "NAME-sa-certificate"}, "apiServer": {"secretName": "NAME-api-server-certificate"}},
		"storage": {"dataStoreName": "STORE", "driver": "DRIVER", "setup": {"schema": "SCHEMA", "user": "SCHEMA"},
			"config": {"secretName": "NAME-datastore-config"}, "certificate": {"secretName": "NAME-datastore-certificate"}},
		"kubernetesResources": {"version": {"version": "VERSION", "status": "Ready"}}}}`), "status")
	t.Patch(t.Cluster, `{"status": {"initialization": {"controlPlaneInitialized": true}}}`, "status")
	t.Eventually(func() (plane.Record, error) {
		t.Reconcile(1) // a Cluster's status starts no pass, and the manager's cache may not show it yet
		return plane.ReadRecord(t.Current().Annotations)
	}).Should(gomega.And(gomega.HaveField("Served", true), gomega.HaveField("Endpoint.Host", Address)))
	return t
}

// kamajisKeys are the entries of the tenant's Secrets, by the ends of their names.
func (t *Tenant) kamajisKeys() map[string]pki.Files {
	t.T.Helper()
	now, service := time.Now(), plane.Identity{Namespace: t.Namespace, Name: t.Plane.Name, APIPort: plane.APIServerPort}.ServiceEndpoint()
	ca, caErr := pki.NewAuthority("kubernetes", now)
	frontProxy, frontProxyErr := pki.NewAuthority("front-proxy-ca", now)
	token, tokenErr := kamajisTokenKey()
	t.Expect(errors.Join(caErr, frontProxyErr, tokenErr)).To(gomega.Succeed())
	leaves, err := pki.Renew(nil, map[string]pki.Leaf{
		"apiserver": {Issuer: ca, User: "kube-apiserver", Hosts: []string{"127.0.0.1", Address, service.Host, KamajisOwnHost}},
		"admin":     {Issuer: ca, User: plane.SuperAdmin, Groups: []string{"system:masters"}},
	}, now)
	t.Expect(err).NotTo(gomega.HaveOccurred())
	kubeconfig := func(host string) []byte {
		text, err := pki.Credential{CA: ca.Bundle(), Client: leaves.Pair("admin")}.Kubeconfig("kubernetes", plane.SuperAdmin, plane.Endpoint{Host: host, Port: plane.APIServerPort}.URL())
		t.Expect(err).NotTo(gomega.HaveOccurred())
		return text
	}
	return map[string]pki.Files{
		"-ca":                            {"ca.crt": ca.Bundle(), "ca.key": ca.Pair().Key, "tls.crt": ca.Bundle(), "tls.key": ca.Pair().Key},
		"-front-proxy-ca-certificate":    {"front-proxy-ca.crt": frontProxy.Bundle(), "front-proxy-ca.key": frontProxy.Pair().Key},
		"-sa-certificate":                {"sa.pub": token.Cert, "sa.key": token.Key},
		"-api-server-certificate":        {"apiserver.crt": leaves["apiserver.crt"], "apiserver.key": leaves["apiserver.key"]},
		"-admin-kubeconfig":              {"admin.conf": kubeconfig(Address), "super-admin.conf": kubeconfig(Address), "super-admin.svc": kubeconfig(service.Host)},
		"-controller-manager-kubeconfig": {"controller-manager.conf": kubeconfig("127.0.0.1")},
	}
}

func (t *Tenant) kamajisDeployment(store *KamajiStore) *appsv1.Deployment {
	var pod corev1.PodSpec
	container := func(name, arguments string, secrets ...string) corev1.Container {
		made := corev1.Container{Name: name, Image: name, Args: strings.Fields(arguments), SecurityContext: podspec.Confined()}
		for _, secret := range secrets {
			made.VolumeMounts = append(made.VolumeMounts, corev1.VolumeMount{Name: secret, MountPath: "/" + secret})
			pod.Volumes = append(pod.Volumes, corev1.Volume{Name: secret, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: t.Plane.Name + "-" + secret}}})
		}
		return made
	}
	storage := fmt.Sprintf("--etcd-servers=%s --etcd-prefix=/%s --etcd-compaction-interval=0 --etcd-cafile=/datastore-certificate/ca.crt "+
		"--etcd-certfile=/datastore-certificate/server.crt --etcd-keyfile=/datastore-certificate/server.key", store.Address.URL(), t.KamajisSchema())
	var containers []corev1.Container
	if store.Driver != hangarv1.DriverEtcd {
		storage = "--etcd-servers=unix:///uds/kine"
		sidecar := container(kine.Name, "--listen-address=unix:///uds/kine --metrics-bind-address=0")
		sidecar.Env = []corev1.EnvVar{{Name: "KINE_ENDPOINT", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: t.Plane.Name + "-datastore-config"}, Key: "endpoint",
		}}}}
		containers = append(containers, sidecar)
	}
	containers = append(containers,
		container(plane.APIServerContainer, storage+" --advertise-address="+Address+" --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=Node,RBAC "+
			"--client-ca-file=/ca/ca.crt --tls-cert-file=/api-server-certificate/apiserver.crt --tls-private-key-file=/api-server-certificate/apiserver.key --allow-privileged=true "+
			"--service-account-issuer="+kamaji.DefaultIssuer+" --service-account-key-file=/sa-certificate/sa.pub --service-account-signing-key-file=/sa-certificate/sa.key",
			"ca", "api-server-certificate", "sa-certificate", "datastore-certificate"),
		container("kube-controller-manager", "--kubeconfig=/controller-manager-kubeconfig/controller-manager.conf --controllers=serviceaccount-controller", "controller-manager-kubeconfig"))
	pod.Containers = containers
	return &appsv1.Deployment{Spec: appsv1.DeploymentSpec{
		Replicas: t.Plane.Spec.Replicas, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{plane.PodLabel: t.Plane.Name}},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{plane.PodLabel: t.Plane.Name, plane.StageLabel: plane.StageServing}}, Spec: pod},
	}}
}
