package infra_test

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/infra"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

const published = v1alpha2.EndpointPublishedCondition

var (
	env *testenv.Environment
	// ours differs from the address that the preset objects carry.
	ours   = plane.Endpoint{Host: "192.0.2.200", Port: 6443}
	preset = plane.Endpoint{Host: "192.0.2.10", Port: 6443}
)

func TestMain(m *testing.M) { os.Exit(testenv.Run(&env, m.Run)) }

// What each provider's source asks for, written down apart from the table under test. Any other gets a plain patch.
var (
	presetKinds = []string{"metal3"}
	untouched   = []string{"azure", "cloudstack-isolated", "harvester", "ibm-vpc", "linode", "metalstack", "scaleway", "vsphere-supervisor"}
	locking     = []string{"aws", "azure", "cloudstack", "cloudstack-isolated", "cloudstack-leaseweb", "openstack", "openstack-v0.14.7"}
	provisioned = map[string]string{"kubevirt": "ready", "packet": "ready", "gcp": "ready", "docker": "initialization.provisioned", "dev": "initialization.provisioned"}
	// turnOn is a patch that turns the provider's load balancer on, and a word of the setting that turns it off.
	turnOn = map[string][2]string{
		"aws":               {`{"spec": {"controlPlaneLoadBalancer": null}}`, "loadBalancerType: disabled"},
		"ibm-powervs":       {`{"metadata": {"annotations": {"powervs.cluster.x-k8s.io/create-infra": "true"}}}`, "create-infra"},
		"gcp":               {`{"metadata": {"annotations": null}}`, "managed-by"},
		"hetzner":           {`{"spec": {"controlPlaneLoadBalancer": {"enabled": null}}}`, "enabled: false"},
		"hetzner-v1.1.8":    {`{"spec": {"controlPlaneLoadBalancer": {"enabled": null}}}`, "enabled: false"},
		"incus":             {`{"spec": {"loadBalancer": {"external": null, "lxc": {}}}}`, "loadBalancer.external"},
		"ionoscloud":        {`{"spec": {"location": "de/txl", "loadBalancerProviderRef": {"name": "lb"}}}`, "loadBalancerProviderRef"},
		"oci":               {`{"metadata": {"annotations": null}}`, "skip-apiserver-lb-management"},
		"opennebula":        {`{"spec": {"virtualRouter": {"templateName": "router"}}}`, "virtualRouter"},
		"openstack":         {`{"spec": {"apiServer": {"managedLoadBalancer": {"provider": "ovn"}}}}`, "managedLoadBalancer.enabled: false"},
		"openstack-v0.14.7": {`{"spec": {"disableAPIServerFloatingIP": null}}`, "disableAPIServerFloatingIP: true"},
		"outscale":          {`{"spec": {"network": {"disable": null}}}`, "network.disable"},
		"packet":            {`{"metadata": {"annotations": null}}`, "managed-by"},
	}
)

// samples pairs each CRD and each object of the reference material with its counterpart, by name.
func samples(t *testing.T) map[string][2]string {
	root, present := toolbox.Shared("infra")
	if !present {
		t.Skip("The providers' real CRDs are not beside this checkout, in ../shared/infra.")
	}
	files := [2]map[string]string{{}, {}}
	for i, folder := range []string{"crds", "objects"} {
		for _, pattern := range []string{"*.yaml", "variants/*.yaml"} {
			matches, err := filepath.Glob(filepath.Join(root, folder, pattern))
			NewWithT(t).Expect(matches, err).NotTo(BeEmpty())
			for _, file := range matches {
				files[i][strings.TrimSuffix(filepath.Base(file), ".yaml")] = file
			}
		}
	}
	pairs := map[string][2]string{}
	for _, side := range files {
		for name := range side {
			base, _, _ := strings.Cut(name, "-")
			pairs[name] = [2]string{cmp.Or(files[0][name], files[0][base]), cmp.Or(files[1][name], files[1][base])}
		}
	}
	return pairs
}

// replaceCRD installs a CRD in place of any other of its name.
func replaceCRD(t *testing.T, crd *apiextensionsv1.CustomResourceDefinition) {
	g := NewWithT(t)
	g.Eventually(func() error { return env.Client.Delete(t.Context(), crd.DeepCopy()) }, testenv.Patience).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
	g.Expect(fixtures.InstallCRDs(t.Context(), env.Client, crd)).To(Succeed())
}

func TestEveryProvidersSchema(t *testing.T) {
	for name, files := range samples(t) {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			crds, err := fixtures.ReadCRDs(files[0])
			g.Expect(crds, err).To(HaveLen(1))
			text, err := os.ReadFile(files[1])
			g.Expect(err).NotTo(HaveOccurred())
			objects, err := fixtures.Parse(text)
			g.Expect(objects, err).To(HaveLen(1))
			g.Expect(infra.Providers).To(HaveKey(objects[0].GroupVersionKind().GroupKind()))
			replaceCRD(t, crds[0])

			s := env.NewSite(t)
			if slices.Contains(locking, name) {
				for _, policy := range fixtures.EndpointLock(crds[0].Spec.Names.Plural) {
					s.Expect(client.IgnoreAlreadyExists(s.Client.Create(t.Context(), policy))).To(Succeed())
				}
			}
			checkPublishing(s, name, objects[0].DeepCopy())
			if patch, ok := turnOn[name]; ok {
				checkGuard(s, objects[0].DeepCopy(), patch[0], patch[1])
			}
		})
	}
}

func checkPublishing(s *testenv.Site, name string, object *unstructured.Unstructured) {
	tenant := s.Draft("tenant")
	tenant.Infra = object
	tenant.Apply().Allocate(ours.Host)
	if strings.HasPrefix(name, "cloudstack") {
		tenant.AwaitCondition(published, metav1.ConditionFalse, v1alpha2.ReasonWaitingForInfraCluster)
		s.Expect(tenant.Endpoints()).To(HaveExactElements(ours, ours, HaveField("Host", "")))
		if name == "cloudstack-isolated" {
			s.Patch(object, `{"spec": {"controlPlaneEndpoint": {"host": "203.0.113.1"}}}`)
		}
		s.Patch(object, `{"status": {"ready": true}}`, "status")
	}
	tenant.AwaitCondition(published, metav1.ConditionTrue, v1alpha2.ReasonPublished)

	want := object.DeepCopy()
	switch {
	case slices.Contains(presetKinds, name):
		s.Expect(tenant.Endpoints()).To(HaveEach(preset))
	case slices.Contains(untouched, name):
		s.Expect(tenant.Endpoints()[:2]).To(HaveEach(ours))
	default:
		s.Expect(tenant.Endpoints()).To(HaveEach(ours))
		s.Expect(unstructured.SetNestedMap(want.Object, map[string]any{"host": ours.Host, "port": int64(ours.Port)}, "spec", "controlPlaneEndpoint")).To(Succeed())
	}
	if flag, ok := provisioned[name]; ok {
		s.Expect(unstructured.SetNestedField(want.Object, true, strings.Split("status."+flag, ".")...)).To(Succeed())
	}
	got := testenv.Await(s, object.GetName(), object.DeepCopy())
	for _, bookkeeping := range []string{"resourceVersion", "generation", "managedFields"} {
		unstructured.RemoveNestedField(got.Object, "metadata", bookkeeping)
		unstructured.RemoveNestedField(want.Object, "metadata", bookkeeping)
	}
	s.Expect(got.Object).To(BeComparableTo(want.Object), "nothing else has changed")

	infraWrites := func() []string {
		tenant.Reconcile(3)
		return slices.DeleteFunc(s.TakeWrites(), func(write string) bool { return !strings.Contains(write, "infrastructure.") })
	}
	s.TakeRequests()
	s.Expect(infraWrites()).To(BeEmpty())
	if !slices.Contains(locking, name) || slices.Contains(untouched, name) {
		return
	}
	s.Eventually(func() error {
		return s.Client.Patch(s.T.Context(), object, client.RawPatch("application/merge-patch+json", []byte(`{"spec": {"controlPlaneEndpoint": {"port": 1}}}`)), client.DryRunAll)
	}).Should(MatchError(ContainSubstring("immutable")))
	s.Patch(tenant.Plane, `{"spec": {"controlPlaneEndpoint": {"host": "moved.example"}}}`)
	if strings.HasPrefix(name, "cloudstack") {
		s.Expect(tenant.AwaitCondition(published, metav1.ConditionTrue, v1alpha2.ReasonPublished)).To(ContainSubstring("keeps its own address"))
		s.Expect(infraWrites()).To(BeEmpty(), "only an empty host is patched")
		return
	}
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInfraRefused)).To(And(ContainSubstring(object.GetKind()), ContainSubstring("immutable"), ContainSubstring("ClusterOnly")))
	s.Expect(infraWrites()).To(HaveLen(1), "a refused write is not repeated")
}

func checkGuard(s *testenv.Site, object *unstructured.Unstructured, patch, setting string) {
	object.SetNamespace(s.Namespace)
	object.SetName("guarded")
	s.Create(object)
	s.Patch(object, patch)
	tenant := s.Draft("guarded")
	tenant.Infra = object
	s.Expect(tenant.Apply().Allocate(ours.Host).AwaitStall(v1alpha2.ReasonProviderLoadBalancerOn)).To(ContainSubstring(setting))
	s.Expect(tenant.Endpoints()[:2]).To(HaveEach(ours))
	s.Expect(testenv.Await(s, "guarded", object.DeepCopy()).GetResourceVersion()).To(Equal(object.GetResourceVersion()))

	s.Patch(tenant.Plane, `{"spec": {"network": {"endpointStrategy": "ClusterOnly"}}}`)
	tenant.AwaitCondition(published, metav1.ConditionTrue, v1alpha2.ReasonPublished)
}

func unknownKind(s *testenv.Site, group, kind string) *testenv.Tenant {
	tenant := s.Draft("demo")
	tenant.Infra = fixtures.Object(group+"/v1alpha7", kind, s.Namespace, "demo")
	return tenant
}

func TestKindThatIsInstalledLaterNeedsNoRestart(t *testing.T) {
	s := env.NewSite(t)
	tenant := unknownKind(s, fixtures.InfraGroup, "LateCluster")
	object := tenant.Infra
	tenant.Infra, tenant.Cluster.Spec.InfrastructureRef.Kind = nil, "LateCluster"
	tenant.Apply().Allocate(ours.Host)
	s.Expect(tenant.AwaitCondition(published, metav1.ConditionFalse, v1alpha2.ReasonInfraKindUnknown)).To(ContainSubstring("lateclusters."))

	replaceCRD(t, fixtures.OpenCRD(fixtures.InfraGroup, "v1alpha7", "LateCluster"))
	tenant.AwaitCondition(published, metav1.ConditionFalse, v1alpha2.ReasonWaitingForInfraCluster)
	object.SetAnnotations(map[string]string{clusterv1.ManagedByAnnotation: ""})
	tenant.Infra = object
	s.Create(object)
	s.Eventually(tenant.Endpoints).Should(HaveEach(ours))
	s.Expect(testenv.Await(s, "demo", object).Object).NotTo(HaveKey("status"))

	s.Patch(tenant.Plane, `{"spec": {"network": {"endpointStrategy": "PatchAndProvision"}}}`)
	s.Eventually(func() map[string]any { return testenv.Await(s, "demo", object).Object }).Should(HaveKeyWithValue("status", HaveKeyWithValue("ready", true)))
}

func TestStatusIsNotWrittenWithoutManagedBy(t *testing.T) {
	replaceCRD(t, fixtures.OpenCRD(fixtures.InfraGroup, "v1alpha1", "KubevirtCluster"))
	s := env.NewSite(t)
	tenant := s.Draft("demo")
	tenant.Infra = fixtures.Object(fixtures.InfraGroup+"/v1alpha1", "KubevirtCluster", s.Namespace, "demo")
	s.Expect(tenant.Apply().Allocate(ours.Host).AwaitCondition(published, metav1.ConditionTrue, v1alpha2.ReasonPublished)).To(ContainSubstring("managed-by"))
	s.Expect(tenant.Endpoints()).To(HaveEach(ours))
	s.Expect(testenv.Await(s, "demo", tenant.Infra).Object).NotTo(HaveKey("status"))
}

func TestMissingPermissionIsNamedAndMendedByGrantingIt(t *testing.T) {
	const group = "infrastructure.other.example"
	replaceCRD(t, fixtures.OpenCRD(group, "v1alpha7", "OtherCluster"))
	s := env.NewSite(t, "--resync-period=1s")
	tenant := unknownKind(s, group, "OtherCluster").Apply().Allocate(ours.Host)
	s.Expect(tenant.AwaitStall(v1alpha2.ReasonInfraForbidden)).To(ContainSubstring("otherclusters." + group))
	s.Eventually(tenant.Endpoints).Should(HaveExactElements(ours, ours, plane.Endpoint{}))

	name := metav1.ObjectMeta{Name: s.Namespace}
	s.Create(
		&rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: []string{"otherclusters"}, Verbs: []string{"get", "list", "watch", "patch"}}}},
		&rbacv1.ClusterRoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "hangar-system", Name: "hangar-manager"}}})
	s.Eventually(tenant.Endpoints).Should(HaveEach(ours))
}

func TestSchemaThatPrunesTheEndpointIsNoticed(t *testing.T) {
	crd := fixtures.OpenCRD(fixtures.InfraGroup, "v1alpha7", "PruningCluster")
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"spec": {Type: "object"}}}
	replaceCRD(t, crd)
	s := env.NewSite(t)
	s.Expect(unknownKind(s, fixtures.InfraGroup, "PruningCluster").Apply().Allocate(ours.Host).AwaitStall(v1alpha2.ReasonEndpointNotStored)).To(ContainSubstring("PruningCluster demo"))
}

func TestUsersHostsThatDisagreeAreBothLeft(t *testing.T) {
	replaceCRD(t, fixtures.OpenCRD(fixtures.InfraGroup, "v1alpha7", "PlainCluster"))
	s := env.NewSite(t)
	tenant := unknownKind(s, fixtures.InfraGroup, "PlainCluster")
	tenant.Infra.Object["spec"] = map[string]any{"controlPlaneEndpoint": map[string]any{"host": "a.example", "port": int64(443)}}
	tenant.Cluster.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: "b.example", Port: 443}
	s.Expect(tenant.Apply().Allocate(ours.Host).AwaitStall(v1alpha2.ReasonEndpointConflict)).To(And(ContainSubstring("PlainCluster demo has a.example"), ContainSubstring("b.example")))
	s.Expect(s.TakeWrites()).NotTo(ContainElement(Or(ContainSubstring("/plainclusters/"), ContainSubstring("/clusters/"))))
}
