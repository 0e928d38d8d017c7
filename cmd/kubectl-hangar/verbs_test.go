package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	clientv3 "go.etcd.io/etcd/client/v3"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/fixtures"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// commandOf is the plugin's command in a page's block, for a store of another name.
func commandOf(page, verb, store string) string {
	for _, block := range blocksOf(page) {
		if command, isFound := strings.CutPrefix(block, "kubectl hangar "+verb); isFound {
			return verb + strings.NewReplacer("postgres", store, "shared-1", store).Replace(command)
		}
	}
	panic(page + " has no command " + verb)
}

func schemaOf(tenant *testenv.Tenant) string {
	return plane.GeneratedPrefix + string(tenant.Secret("demo-hangar-keys").Data["storage-id"])
}

func TestWrongUsageIsToldFromAFailure(t *testing.T) {
	g := NewWithT(t)
	for line, words := range map[string]string{
		"frobnicate": "unknown command", "restart": "give one NAME", "restart a b": "give one NAME", "status a -A": "neither", "status -o wide": "json or yaml",
		"rotate a": "at least one of the flags", "rotate a --ca --grace=0s": "needs --keys", "rotate a --keys --grace=-1s": "must be from", "migrate a": `"to" not set`,
		"backup": "create, list or verify", "backup verify --from s3://a": "needs --key-file", "backup list --from a": "must start with s3://",
		"kubeconfig a --role root": "viewer or admin", "validate": "at least one of the flags",
	} {
		g.Expect(offline(t, strings.Fields(line)...)).To(exits(2, "^$", "(?s)"+words+".*See kubectl hangar"), line)
	}
	g.Expect(offline(t, "status", "demo")).To(fails("absent"))
}

func TestStatusTellsSleepFromAFaultAndPutsTheWorstFirst(t *testing.T) {
	s := env.NewSite(t)
	asleep := s.Draft("asleep")
	asleep.Plane.Spec.Replicas = new(int32(0))
	asleep.Apply().Allocate(testenv.Address).ServeStore()
	asleep.AwaitCondition(v1alpha2.APIServerReadyCondition, metav1.ConditionFalse, v1alpha2.ReasonSleeping)
	s.Expect(hangar(s, "status asleep")).To(succeeds(`Remedy: +.spec.replicas. is 0`))
	s.Expect(hangar(s, "restart asleep --yes")).To(fails("sleeps"))
	s.Expect(hangar(s, "status missing")).To(fails("there is no control plane missing in the namespace " + s.Namespace))

	ctx, interrupt := context.WithCancel(t.Context())
	watch := start(ctx, s, "status --watch", "")
	s.Eventually(watch.out).Should(gbytes.Say("NAMESPACE.*\n.* asleep "))
	broken := s.Draft("broken")
	broken.Plane.Spec.DataStoreName = "absent"
	broken.Apply().Allocate(testenv.Address).AwaitStall(v1alpha2.ReasonDataStoreNotFound)
	s.Eventually(watch.out).Should(gbytes.Say("broken +Stalled +DataStoreNotFound"))
	interrupt()
	s.Expect(watch.wait().Code).To(BeZero())

	// The formats are compared below, and a manager would go on writing between two reads.
	s.StopManager()
	s.Expect(hangar(s, "status")).To(exits(3, `^NAMESPACE.*\n\S+ +broken +Stalled +DataStoreNotFound .*\n\S+ +asleep +\w+ +Sleeping .*\n$`, "^$"))
	s.Expect([]string{asleep.Current().Status.Reason, broken.Current().Status.Reason}).To(Equal([]string{"Sleeping", "DataStoreNotFound"}))
	var fleet struct {
		Items []struct {
			Name  string
			Cause struct{ Reason, Remedy string }
		}
	}
	asJSON := hangar(s, "status -o json").Out
	s.Expect(json.Unmarshal([]byte(asJSON), &fleet)).To(Succeed())
	s.Expect(fleet.Items[0]).To(And(HaveField("Name", "broken"), HaveField("Cause.Remedy", "Create or restore the DataStore.")))
	s.Expect(yaml.YAMLToJSON([]byte(hangar(s, "status -o YAML").Out))).To(MatchJSON(asJSON))

	t.Log("A status that no manager has brought up to date does not pass for a good one.")
	s.Patch(asleep.Plane, `{"spec": {"replicas": 1}}`)
	s.Expect(hangar(s, "status asleep")).To(exits(3, "Health: +Unknown\nCause: +NotObserved", ""))
	s.Expect(hangar(s, "retry broken --timeout=1s")).To(exits(4, "", "Waiting for Hangar's manager"))
}

func TestAFieldThatAToolSetsIsNotEdited(t *testing.T) {
	s := env.NewSite(t)
	s.StopManager()
	manifest := func(name, spec string) string {
		return fmt.Sprintf(`{"apiVersion": "controlplane.cluster.x-k8s.io/v1alpha2", "kind": "KamajiControlPlane", "metadata": {"namespace": %q, "name": %q}, "spec": {"version": "v1.34.3", %s}}`,
			s.Namespace, name, spec)
	}
	apply := func(manager, name, spec string) *v1alpha2.KamajiControlPlane {
		object := must(fixtures.Parse([]byte(manifest(name, spec))))[0]
		s.Expect(s.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner(manager))).To(Succeed())
		return testenv.Await(s, name, &v1alpha2.KamajiControlPlane{})
	}
	for manager, owner := range map[string]string{"kustomize-controller": "Flux", "helm-controller": "Flux", "argocd-controller": "Argo CD", "capi-topology": "the ClusterClass"} {
		before := apply(manager, manager, `"dataStoreName": "former"`)
		s.Expect(hangar(s, "migrate "+manager+" --to default --yes")).To(exits(1, "name: "+manager+"\n.*\nspec:\n  dataStoreName: default\n$", owner+" sets spec.dataStoreName"))
		s.Expect(testenv.Await(s, manager, &v1alpha2.KamajiControlPlane{}).ResourceVersion).To(Equal(before.ResourceVersion))

		s.Expect(hangar(s, "retry "+manager+" --wait=false")).To(succeeds("Asked"))
		s.Expect(apply(manager, manager, `"dataStoreName": "former"`).Annotations).To(HaveKey(v1alpha2.RetryAnnotation), "the next sync leaves a field that is not in Git")
	}
	apply("kustomize-controller", "pooled", `"dataStoreSelector": {"matchLabels": {"pool": "a"}}`)
	s.Expect(hangar(s, "migrate pooled --to default --yes")).To(exits(1, "dataStoreSelector: null", "Flux sets spec.dataStoreSelector"))

	t.Log("Argo CD has adopted this one with an apply on the client's side.")
	adopted := apply("someone", "adopted", `"dataStoreName": "former"`)
	testenv.Edit(s, adopted, func(kcp *v1alpha2.KamajiControlPlane) {
		kcp.Annotations = map[string]string{"argocd.argoproj.io/tracking-id": "app", "kubectl.kubernetes.io/last-applied-configuration": manifest("adopted", `"dataStoreName": "former"`)}
	})
	s.Expect(hangar(s, "migrate adopted --to default --yes")).To(fails("Argo CD sets spec.dataStoreName"))

	t.Log("What a person has applied is edited, once they agree.")
	own := apply("kubectl", "own", `"dataStoreName": "former"`)
	for _, answer := range []string{"", "\n", "no\n", "yep\n"} {
		s.Expect(start(t.Context(), s, "migrate own --to default", answer).wait()).To(fails(`(?s)Its API is down.*\[y/N\].*nothing was changed`))
	}
	s.Expect(testenv.Await(s, "own", own).Spec.DataStoreName).To(Equal("former"))
	s.Expect(start(t.Context(), s, "migrate own --to default --wait=false", " Y\r\n").wait()).To(succeeds("Asked"))
	s.Expect(testenv.Await(s, "own", own).Spec.DataStoreName).To(Equal("default"))
}

func TestDrainMigrateAndRetryFollowTheData(t *testing.T) {
	s := env.NewSite(t)
	pool := map[string]string{"pool": s.Namespace}
	first, _ := testenv.ExternalEtcd(s, &testenv.Server{})
	testenv.Edit(s, first, func(store *hangarv1.DataStore) { store.Labels = pool })
	tenant := s.Draft("demo")
	tenant.Plane.Spec.DataStoreSelector = &metav1.LabelSelector{MatchLabels: pool}
	tenant.Apply().Serve()
	s.Expect(tenant.Admin().Create(t.Context(), note("kept"))).To(Succeed())
	drain := commandOf("sharing.md", "drain", first.Name) + " --yes"
	s.Expect(hangar(s, drain)).To(fails("cannot be moved:\n  " + s.Namespace + "/demo: "))

	second, admin := testenv.ExternalEtcd(s, &testenv.Server{})
	testenv.Edit(s, second, func(store *hangarv1.DataStore) { store.Labels = pool })
	testenv.AwaitStoreCondition(s, second, hangarv1.ReadyCondition, v1alpha2.ReasonServing)
	s.Expect(hangar(s, drain, tenant)).To(exits(0, "is empty", "is moving to DataStore "+second.Name))
	s.Expect(tenant.Current().Status.DataStoreName).To(Equal(second.Name))

	t.Log("A key that PostgreSQL cannot take fails a migration, which is tried again without it.")
	postgres := s.Database(&testenv.Server{}, hangarv1.DriverPostgreSQL)
	s.Create(postgres)
	unfit := "/" + schemaOf(tenant) + "/ballast/\xff"
	must(admin.Put(t.Context(), unfit, ""))
	s.Expect(hangar(s, "migrate demo --to absent --yes")).To(fails(`"absent" not found`))
	s.Expect(hangar(s, commandOf("external-datastores.md", "migrate", postgres.Name)+" --yes", tenant)).
		To(fails("(?s)MigrationFailed.*To take it back: kubectl hangar migrate demo .* --to " + second.Name))
	must(admin.Delete(t.Context(), unfit))
	s.Expect(hangar(s, "retry demo", tenant)).To(fails("Its API may be down while the data is copied"))
	s.Expect(hangar(s, "retry demo --yes", tenant)).To(succeeds("has settled"))
	s.Expect(tenant.Current().Status.DataStoreName).To(Equal(postgres.Name))
	s.Expect(hangar(s, "migrate demo --yes --to "+second.Name+" -o json", tenant)).To(succeeds(`"dataStore": "` + second.Name))

	t.Log("A request that lies in an invalid spec can be taken back, and no new one is put there.")
	s.Patch(tenant.Plane, `{"spec": {"version": "v1.99.0", "dataStoreName": "`+postgres.Name+`"}}`)
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)
	s.Expect(hangar(s, "migrate demo --yes --to "+first.Name)).To(fails("takes no change"))
	s.Expect(hangar(s, "migrate demo --yes --to "+second.Name)).To(succeeds("is in DataStore"))
	s.Expect(tenant.Current().Spec.DataStoreName).To(Equal(second.Name))
	s.Expect(notesIn(tenant)).To(ConsistOf("kept"))
}

func TestRestoreAndVerifyPassOverNothingInSilence(t *testing.T) {
	s, ctx := env.NewSite(t), t.Context()
	_, destination := s.ObjectStore()
	t.Setenv("AWS_ACCESS_KEY_ID", testenv.S3Key)
	t.Setenv("AWS_SECRET_ACCESS_KEY", testenv.S3Secret)
	tenant := s.Draft("demo").Apply().Serve()
	s.Expect(hangar(s, "backup create demo")).To(fails("has no spec.backup.destination"))
	s.Expect(hangar(s, "restore demo")).To(fails("has no Backup"))
	secrets := " --secret backups --encryption-secret backups"
	s.Expect(hangar(s, "backup create demo --to "+destination.URL+" --secret absent --encryption-secret backups")).To(fails("SecretMissing"))
	s.Expect(hangar(s, "backup create demo --name first --to "+destination.URL+secrets)).To(succeeds("is complete"))
	destination.URL = testenv.Await(s, "first", &hangarv1.Backup{}).Status.URL
	opened, file := testenv.OpenBucket(s, destination)
	top := strings.Replace(destination.URL, file.Path, "fleet", 1)
	var content []byte
	s.Expect(opened.Download(ctx, file.Path, func(from io.Reader) (err error) { content, err = io.ReadAll(from); return err })).To(Succeed())
	upload := func(path string, content []byte) {
		s.Expect(opened.Upload(ctx, path, func(to io.Writer) error { _, err := to.Write(content); return err })).To(Succeed())
	}

	t.Log("The newest file is cut off.")
	upload(path.Dir(file.Path)+"/scheduled-20990101T0000Z.zst.age", content[:100])
	key := " --key-file " + writeFile(t, "key", "a passphrase that only the tests use\r\n")
	s.Expect(hangar(s, "backup list --from "+top)).To(succeeds(`2099-01-01T00:00:00Z.*\n.*-first\.zst\.age`))
	s.Expect(hangar(s, "backup verify --all --from "+top+key)).To(exits(1, "Unreadable.*\n.*Whole", "1 of 2 cannot be read:\n.*cut off"))
	s.Expect(hangar(s, "backup verify --from "+destination.URL+" --key-file "+writeFile(t, "key", strings.Repeat("x", 32)))).To(fails("does not open it"))
	s.Expect(hangar(s, "backup list other --from "+top)).To(fails("none of the 2 backups"))
	upload("fleet/scheduled-20990102T0000Z.zst.age", content) // a stray copy is of no cluster
	s.Expect(hangar(s, "restore demo --dry-run --from "+top+secrets)).To(exits(0, `url: .*-first\.zst\.age`, "20990101T0000Z.* is refused"))

	t.Log("Lost data is a stall, which does not end the restore that mends it. A command that is repeated does not undo the first.")
	s.Expect(tenant.Admin().Create(ctx, note("bad"))).To(Succeed())
	takenAt := testenv.Await(s, "first", &hangarv1.Backup{}).Status.TakenAt
	s.Eventually(time.Now).Should(BeTemporally(">", takenAt.Add(2*time.Second)), "times are in seconds")
	s.Expect(hangar(s, "restore demo --yes", tenant)).To(succeeds("has its data"))
	s.Eventually(func() string { return tenant.Current().Status.LastBackup.Name }).Should(ContainSubstring("before-restore"))
	s.Expect(hangar(s, "backup verify demo")).To(succeeds(`-first\.zst`))
	s.Expect(hangar(s, "restore demo --yes --skip-safety-backup", tenant)).To(exits(0, "has its data", "Backup: first\n"))
	s.Expect(tenant.Admin().Create(ctx, note("undone"))).To(Succeed())
	s.Patch(tenant.Plane, `{"spec": {"replicas": 0}}`)
	tenant.AwaitReplicas(0)
	tenant.StopPod()
	schema := schemaOf(tenant)
	must(s.ServeStore().Delete(ctx, "/"+schema+"/", clientv3.WithPrefix()))
	s.Patch(tenant.Plane, `{"spec": {"replicas": 1}}`)
	tenant.AwaitStall(v1alpha2.ReasonDataMissing)
	s.Expect(hangar(s, "restore demo --yes", tenant)).To(succeeds("has its data"))
	s.Expect(notesIn(tenant)).To(BeEmpty())
	s.Expect(tenant.Current().Spec.Restore.SkipSafetyBackup).To(BeFalse(), "it is never inherited")

	t.Log("A cluster that is made from its manifests takes no namesake's backup by chance.")
	manifest := `{apiVersion: controlplane.cluster.x-k8s.io/v1alpha2, kind: KamajiControlPlane, metadata: {name: %s}, spec: {version: v1.34.3%s}}`
	restoreNew := func(name, more string) outcome {
		return hangar(s, "restore "+name+" --yes --from "+top+secrets+" -f "+writeFile(t, "lost.yaml", fmt.Sprintf(manifest, name, more)))
	}
	s.Expect(restoreNew("demo", "")).To(fails("exists. To restore it in place"))
	s.Patch(tenant.Plane, `{"spec": {"version": "v1.99.0"}}`)
	tenant.AwaitStall(v1alpha2.ReasonInvalidSpec)
	s.Expect(hangar(s, "restore demo --yes")).To(fails("takes no change until its spec is valid"), "it would run whenever that is mended")
	folder := "fleet/" + s.Namespace + "/lost-"
	id := strings.TrimPrefix(schema, plane.GeneratedPrefix)
	upload(folder+id+"/scheduled-20260101T0000Z.zst.age", content)
	s.Expect(restoreNew("lost", ", replica: 1")).To(fails("nothing was changed.*replica"))
	withOwn := fmt.Sprintf(manifest, "lost", ", backup: {destination: {url: '"+top+"', secretName: backups, encryptionSecretName: backups}}")
	s.Expect(hangar(s, "restore lost --dry-run -f "+writeFile(t, "lost.yaml", withOwn+"\n---\n{apiVersion: v1, kind: Secret, metadata: {name: a}}"))).
		To(And(succeeds(`restore:\n +source:(?s:.*)lost-`+id), HaveField("Out", Not(ContainSubstring("kind: Secret")))))
	upload(folder+strings.Repeat("a", len(id))+"/scheduled-20260102T0000Z.zst.age", content)
	s.Expect(restoreNew("lost", "")).To(fails("2 clusters have had the name"))
	s.Expect(hangar(s, "status lost")).To(fails("there is no control plane"))
}
