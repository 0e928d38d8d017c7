package conversion

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/internal/kamaji"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/workload"
)

// A Survey is the result of Check.
type Survey struct {
	Findings Findings
	// Tenant is nil if there is none. Without a refusal, the spec then names a backup to restore in its place.
	Tenant *kamaji.Tenant
	// Target is nil if it does not exist. Without a refusal, it is then the default store.
	Target *hangarv1.DataStore
}

// Check finds what stands in the way of a conversion, as far as the management cluster's objects tell. It only reads.
// The spec is one that the built-in engine accepts, with its store chosen.
func Check(ctx context.Context, reader client.Reader, spec *plane.Plane, record plane.Record) (Survey, error) {
	if findings := checkPossible(spec, record); len(findings) > 0 {
		return Survey{Findings: findings}, nil
	}
	tenant, err := kamaji.ReadTenant(ctx, reader, spec.Self())
	if err != nil {
		return Survey{}, err
	}
	target, err := readTarget(ctx, reader, spec.DataStore)
	if err != nil {
		return Survey{}, err
	}
	findings := checkTarget(spec, record, target)
	for _, override := range spec.Spec.DataStoreOverrides {
		if override.DataStore == spec.DataStore {
			continue
		}
		store, err := readTarget(ctx, reader, override.DataStore)
		if err != nil {
			return Survey{}, err
		}
		findings = append(findings, checkStore("spec.dataStoreOverrides", override.DataStore, store, spec.Namespace)...)
	}
	switch {
	case tenant != nil:
		more, err := checkRunning(ctx, reader, spec, record, tenant, target)
		if err != nil {
			return Survey{}, err
		}
		findings = append(findings, more...)
	case spec.Restore == nil:
		findings = append(findings, refusal("TenantControlPlane "+spec.Name, "it is missing. Restore it and its Secrets, or name one of the cluster's backups in spec.restore."))
	}
	return Survey{Findings: findings.sorted(), Tenant: tenant, Target: target}, nil
}

func readTarget(ctx context.Context, reader client.Reader, name string) (*hangarv1.DataStore, error) {
	store := &hangarv1.DataStore{}
	if err := reader.Get(ctx, types.NamespacedName{Name: name}, store); err != nil {
		return nil, client.IgnoreNotFound(fmt.Errorf("reading DataStore %s: %w", name, err))
	}
	return store, nil
}

// checkRunning has the checks of a tenant that exists.
func checkRunning(ctx context.Context, reader client.Reader, spec *plane.Plane, record plane.Record, tenant *kamaji.Tenant, target *hangarv1.DataStore) (Findings, error) {
	differences, err := tenant.Compare(spec, record)
	if err != nil {
		return nil, err
	}
	findings := slices.Concat(checkTenant(spec, tenant, differences), checkRequests(spec), checkMounts(spec, target), checkHostPaths(spec.Spec), checkPorts(spec), noteDefaults(spec))
	if target != nil && tenant.Storage().DataStore != "" {
		source, err := tenant.Endpoints(ctx, reader)
		if err != nil {
			return nil, err
		}
		findings = append(findings, checkPinnedNames(spec, target, tenant.Storage(), source)...)
	}
	onStart, err := checkStart(ctx, reader, spec)
	if err != nil {
		return nil, err
	}
	users, err := listUsers(ctx, reader, spec.Identity)
	users["spec.deployment"] = workload.Uses(spec)
	return slices.Concat(findings, onStart, checkUsers(spec.Identity, users)), err
}

// listUsers gives what the namespace's workloads take from Secrets and ConfigMaps, by their kinds and names. Kamaji's own are left out.
// Deployments and CronJobs count even while they have no pod.
func listUsers(ctx context.Context, reader client.Reader, id plane.Identity) (map[string][]workload.Use, error) {
	var pods corev1.PodList
	var deployments appsv1.DeploymentList
	var cronJobs batchv1.CronJobList
	users := map[string][]workload.Use{}
	for _, list := range []client.ObjectList{&pods, &deployments, &cronJobs} {
		if err := reader.List(ctx, list, client.InNamespace(id.Namespace)); err != nil {
			return users, fmt.Errorf("looking for what mounts Kamaji's Secrets: %w", err)
		}
	}
	for _, pod := range pods.Items {
		owner := metav1.GetControllerOf(&pod)
		hasDeployment := owner != nil && owner.Kind == "ReplicaSet" && pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] != ""
		if !hasDeployment && !kube.HasEnded(pod) && !kamaji.IsPodOf(pod.ObjectMeta, id.Name) {
			users["Pod "+pod.Name] = workload.UsesOfPod(pod.Spec)
		}
	}
	for _, deployment := range deployments.Items {
		if deployment.Name != id.Name {
			users["Deployment "+deployment.Name] = workload.UsesOfPod(deployment.Spec.Template.Spec)
		}
	}
	for _, cronJob := range cronJobs.Items {
		users["CronJob "+cronJob.Name] = workload.UsesOfPod(cronJob.Spec.JobTemplate.Spec.Template.Spec)
	}
	return users, nil
}

// checkUsers refuses each use of an object that only Kamaji keeps up to date. Its certificate would expire, or its key be replaced, with no warning.
func checkUsers(id plane.Identity, users map[string][]workload.Use) (findings Findings) {
	secrets, configMaps := kamaji.Leftovers(id.Name)
	for subject, uses := range users {
		for _, use := range uses {
			isClusterAPIsCA := use.Secret == id.CASecret() && use.TakesOnly(corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
			isKamajis := slices.Contains(secrets, use.Secret) || slices.Contains(configMaps, use.ConfigMap)
			if isKamajis && !isClusterAPIsCA {
				findings = append(findings, refusal(subject, "it uses %s, which only Kamaji keeps up to date. Use Secret %s, or tls.crt and tls.key of Secret %s, "+
					"or in a sidecar the volume etc-kubernetes-pki.", use.Source, id.AdminSecret(), id.CASecret()))
			}
		}
	}
	return findings
}
