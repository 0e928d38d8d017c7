package datastore_test

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

func TestStoreCertificatesRenewWithoutARestart(t *testing.T) {
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	members := testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{})
	serving := func() string {
		return string(testenv.InStorage(s, store.Name+"-etcd-pki", &corev1.Secret{}).Data["server.crt"])
	}
	before := serving()
	s.Patch(store, `{"metadata": {"annotations": {"`+v1alpha2.RotateCertificatesAnnotation+`": "1"}}}`)
	s.Eventually(serving).ShouldNot(Equal(before))
	s.Eventually(func() *metav1.Time {
		s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(store), store)).To(Succeed())
		return store.Status.CertificatesExpireAt
	}).ShouldNot(BeNil())
	s.Expect(testenv.InStorage(s, members.Name, &appsv1.StatefulSet{}).Generation).To(Equal(members.Generation))
}

func TestRestoredStoreWaitsForItsKeysAndVolumes(t *testing.T) {
	s := env.NewSite(t)
	s.Draft("demo").Apply().Allocate(testenv.Address).Deployment()
	served, keys := &hangarv1.DataStore{}, testenv.InStorage(s, "default-etcd-keys", &corev1.Secret{})
	s.Expect(s.Client.Get(t.Context(), client.ObjectKey{Name: hangarv1.DefaultDataStore}, served)).To(Succeed())

	store := &hangarv1.DataStore{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace, Annotations: served.Annotations}, Spec: served.Spec}
	s.Create(store)
	s.RemoveAtEnd(store)
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonKeysMissing)
	keys.Name, keys.Labels[plane.OwnerLabel] = store.Name+"-etcd-keys", store.Name
	s.Create(testenv.AsRestored(keys))
	testenv.AwaitStoreStall(s, store, v1alpha2.ReasonDataMissing)

	for _, member := range []string{"0", "2"} {
		volume := testenv.InStorage(s, "default-etcd", &appsv1.StatefulSet{}).Spec.VolumeClaimTemplates[0]
		volume.Namespace, volume.Name, volume.Labels = hangarv1.StorageNamespace, "data-"+store.Name+"-etcd-"+member, keys.Labels
		s.Create(&volume)
	}
	testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{})
}

func TestStoreCAsRenewAndAcceptWhatTheOldOnesSigned(t *testing.T) {
	s := env.Second(t).NewSite(t) // the other tests' default store must not get CAs from the future
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	s.PassFillers(store.Name)
	files := func() pki.Files { return testenv.InStorage(s, store.Name+"-etcd-pki", &corev1.Secret{}).Data }
	template := func() corev1.PodTemplateSpec {
		return testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{}).Spec.Template
	}
	old, running := files(), template()
	const year = 365 * 24 * time.Hour
	s.Advance(7 * year)
	testenv.Wake(s, store)
	s.Eventually(template).ShouldNot(Equal(running), "etcd reads its CAs only as it starts")

	verify := func(leaf, ca []byte, at time.Time) error {
		roots, rootsErr := cert.NewPoolFromBytes(ca)
		chain, chainErr := cert.ParseCertsPEM(leaf)
		s.Expect(errors.Join(rootsErr, chainErr)).To(Succeed())
		_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, CurrentTime: at})
		return err
	}
	for leaf, ca := range map[string]string{"server.crt": "ca.crt", "peer.crt": "peer-ca.crt"} {
		s.Expect(verify(files()[leaf], old[ca], s.Now())).To(Succeed())
		s.Expect(pki.Files{ca: files()[ca]}.Expiry()).To(BeTemporally(">", s.Now().Add(9*year)))
	}
}

// bind plays the scheduler for a pod.
func bind(s *testenv.Site, pod corev1.Pod, node string) {
	s.Expect(s.Client.SubResource("binding").Create(s.T.Context(), &pod, &corev1.Binding{Target: corev1.ObjectReference{Name: node}})).To(Succeed())
}

func TestANewStoreIsMadeOnDifferentNodesAndStaysSo(t *testing.T) {
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	isSpread := ContainElement(And(HaveField("TopologyKey", corev1.LabelHostname), HaveField("WhenUnsatisfiable", corev1.DoNotSchedule)))
	members := func() corev1.PodSpec {
		return testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{}).Spec.Template.Spec
	}
	s.Eventually(func() []corev1.Pod { return s.Fillers(store.Name) }).Should(HaveLen(3))
	s.Expect(members().TopologySpreadConstraints).To(BeEmpty(), "members that share a node must be able to restart")
	for i, filler := range s.Fillers(store.Name) {
		s.Expect(filler.Spec.TopologySpreadConstraints).To(isSpread)
		bind(s, filler, fmt.Sprint("node-", i))
		s.Patch(&filler, `{"status": {"initContainerStatuses": [{"name": "fill", "state": {"terminated": {"exitCode": 0}}}]}}`, "status")
	}
	s.Eventually(func() corev1.PodSpec {
		for _, filler := range s.Fillers(store.Name) {
			if filler.DeletionTimestamp != nil { // as a kubelet would
				s.Expect(client.IgnoreNotFound(s.Client.Delete(t.Context(), &filler, client.GracePeriodSeconds(0)))).To(Succeed())
			}
		}
		return members()
	}).Should(HaveField("TopologySpreadConstraints", isSpread))

	t.Log("A member that was replaced while a node was away shares one, and must be able to restart there.")
	labels := testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{}).Spec.Template.Labels
	for i, node := range []string{"node-0", "node-1", "node-1"} {
		s.Create(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: hangarv1.StorageNamespace, Name: fmt.Sprint(store.Name, "-etcd-", i), Labels: labels},
			Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "etcd", Image: "etcd", SecurityContext: podspec.Confined()}}},
		})
	}
	testenv.AwaitStoreCondition(s, store, hangarv1.MembersApartCondition, v1alpha2.ReasonSharingNode)
	s.Eventually(members).Should(HaveField("TopologySpreadConstraints", BeEmpty()))
}

// provision plays the provisioner for a claim, and returns the volume once Hangar has retained it.
func provision(s *testenv.Site, name string) *corev1.PersistentVolume {
	s.T.Helper()
	claim := testenv.InStorage(s, name, &corev1.PersistentVolumeClaim{})
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "test.example", VolumeHandle: name}},
		ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
	}}
	s.Create(volume)
	s.Patch(volume, `{"status": {"phase": "Bound"}}`, "status")
	s.Patch(claim, `{"spec": {"volumeName": "`+name+`"}}`)
	s.Patch(claim, `{"status": {"phase": "Bound", "capacity": {"storage": "10Gi"}}}`, "status")
	s.Eventually(func() corev1.PersistentVolumeReclaimPolicy {
		s.Expect(s.Client.Get(s.T.Context(), client.ObjectKeyFromObject(volume), volume)).To(Succeed())
		return volume.Spec.PersistentVolumeReclaimPolicy
	}).Should(Equal(corev1.PersistentVolumeReclaimRetain))
	return volume
}

func TestVolumesThatHoldDataAreRetained(t *testing.T) {
	const snapshots = "data-default-etcd-snapshots"
	s := env.NewSite(t)
	s.Draft("demo").Apply().Allocate(testenv.Address).Deployment()
	provision(s, "data-default-etcd-0")
	volume := provision(s, snapshots)
	s.Expect(volume.Spec.Capacity.Storage().String()).To(Equal("15Gi"))

	t.Log("If the snapshots' claim is deleted, the next one is for the same volume.")
	claim := func() *corev1.PersistentVolumeClaim {
		return testenv.InStorage(s, snapshots, &corev1.PersistentVolumeClaim{})
	}
	deleted := claim()
	s.Patch(deleted, `{"metadata": {"finalizers": null}}`)
	s.Delete(deleted)
	s.Eventually(claim).Should(And(HaveField("UID", Not(Equal(deleted.UID))), HaveField("Spec.VolumeName", volume.Name)))
	s.Expect(claim().Spec.Resources.Requests.Storage().String()).To(Equal("15Gi"))
	s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(volume), volume)).To(Succeed())
	s.Expect(volume.Spec.ClaimRef.UID).To(BeEmpty())
}

// setRebuilds replaces what a store's keys say of its rebuilds.
func setRebuilds(s *testenv.Site, store *hangarv1.DataStore, rebuilds managed.Rebuilds) {
	s.T.Helper()
	text, err := json.Marshal(rebuilds)
	s.Expect(err).NotTo(HaveOccurred())
	testenv.Edit(s, testenv.InStorage(s, store.Name+"-etcd-keys", &corev1.Secret{}), func(keys *corev1.Secret) { keys.Data["rebuilds"] = text })
}

func TestMembersThatWereRebuiltDoNotWaitForTheTrialOfANewImage(t *testing.T) {
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	s.PassFillers(store.Name)
	members := func() *appsv1.StatefulSet { return testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{}) }
	running := members().Spec.Template.Spec.Containers[0].Image
	s.Patch(store, `{"spec": {"managed": {"image": "absent.example/etcd"}}}`)
	s.Eventually(s.Trials).ShouldNot(BeEmpty())

	setRebuilds(s, store, managed.Rebuilds{Current: managed.Rebuild{ID: "restore", Phase: managed.Filling, From: "20270101T000000Z", Revision: 1}})
	testenv.Wake(s, store)
	s.Eventually(members).Should(HaveField("Spec.Replicas", HaveValue(BeZero())))
	s.PassFillers(store.Name)
	s.Expect(members().Spec.Template.Spec.Containers[0].Image).To(Equal(running))
}

func TestAStoreNotesTheSnapshotThatItHasRestored(t *testing.T) {
	const snapshot = "20270101T000000Z"
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	s.PassFillers(store.Name)
	setRebuilds(s, store, managed.Rebuilds{Met: kube.Digest([]byte(snapshot)), Current: managed.Rebuild{ID: "restore", Phase: managed.Starting, From: snapshot}})
	s.Patch(store, `{"metadata": {"annotations": {"`+hangarv1.RestoreSnapshotAnnotation+`": "`+snapshot+`"}}}`)
	// TestWhichRebuildBegins shows that this annotation alone keeps a rebuild from beginning.
	s.Eventually(func() managed.Requests {
		s.Expect(s.Client.Get(t.Context(), client.ObjectKeyFromObject(store), store)).To(Succeed())
		return managed.For(store).Asked()
	}).Should(Equal(managed.Requests{Restore: snapshot, Restored: snapshot}))
}

func TestANewImageOfHangarsAloneReplacesNoMember(t *testing.T) {
	s := env.NewSite(t)
	store := testenv.NewStore(s, hangarv1.ManagedEtcd{})
	s.PassFillers(store.Name)
	members := func() *appsv1.StatefulSet { return testenv.InStorage(s, store.Name+"-etcd", &appsv1.StatefulSet{}) }
	trimmerImage := func() string { return members().Spec.Template.Spec.Containers[1].Image }
	upgradeTo := func(image string) {
		before := members().Generation
		s.StartManager("--sidecar-image=" + image)
		s.Eventually(func() string {
			return testenv.InStorage(s, store.Name+"-etcd-snapshots", &appsv1.Deployment{}).Spec.Template.Spec.Containers[0].Image
		}).Should(Equal(image))
		s.Consistently(members, time.Second).Should(HaveField("Generation", before))
	}
	s.Expect(trimmerImage()).To(Equal(testenv.OwnImage))
	upgradeTo("hangar.example/hangar:2")

	t.Log("It comes with the next change.")
	s.Patch(store, `{"spec": {"managed": {"quota": "64Mi"}}}`)
	s.Eventually(trimmerImage).Should(Equal("hangar.example/hangar:2"))
	upgradeTo("hangar.example/hangar:3")

	t.Log("A member that cannot pull the old one gets it in place, and keeps its etcd.")
	template := members().Spec.Template
	template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{Name: "data"})
	s.Patch(members(), fmt.Sprintf(`{"status": {"observedGeneration": %d, "currentRevision": "same", "updateRevision": "same"}}`, members().Generation), "status")
	const ready = `{"status": {"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "etcd", "ready": true}]}}`
	var pods [managed.Members]*corev1.Pod
	for i := range pods {
		pods[i] = &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
		pods[i].Namespace, pods[i].Name = hangarv1.StorageNamespace, fmt.Sprint(store.Name, "-etcd-", i)
		s.Create(pods[i])
	}
	s.Patch(pods[1], ready, "status")
	s.Patch(pods[2], ready, "status")
	s.Patch(pods[0], `{"status": {"containerStatuses": [{"name": "etcd", "ready": true}, {"name": "trim-log", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]}}`, "status")
	imageInPod := func() (string, error) {
		err := s.Client.Get(t.Context(), client.ObjectKeyFromObject(pods[0]), pods[0])
		return pods[0].Spec.Containers[1].Image, err
	}
	s.Eventually(imageInPod).Should(Equal("hangar.example/hangar:3"))
	s.Consistently(trimmerImage, time.Second).Should(Equal("hangar.example/hangar:2"), "a roll would stop a second member")
	s.Expect(imageInPod()).To(Equal("hangar.example/hangar:3"))

	t.Log("The others follow once it is ready.")
	s.Patch(pods[0], ready, "status")
	s.Eventually(trimmerImage).Should(Equal("hangar.example/hangar:3"))
}
