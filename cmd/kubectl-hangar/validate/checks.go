package validate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/check"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/bucket"
	"github.com/hangar-capi/hangar/internal/datastore/catalog"
	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file calls the manager's own checks. It has none of its own.

const templateKind = "KamajiControlPlaneTemplate"

// fromCluster are parts of the names of the fields whose checks depend on the Cluster's ranges, port or name.
var fromCluster = []string{"dnsServiceIPs", "konnectivity.server.port", "additionalServicePorts", "gateway.hostname", clusterv1.ClusterNameLabel}

func dependsOnCluster(problem *field.Error) bool {
	return slices.ContainsFunc(fromCluster, func(part string) bool { return strings.Contains(problem.Field, part) })
}

// problemsOf are those that the manager would find in a new control plane.
func (n neighbours) problemsOf(kcp *v1alpha2.KamajiControlPlane, owner cluster) field.ErrorList {
	setting := check.WithoutManager(n.AllowsHosting)
	setting.Cluster = &clusterv1.Cluster{ObjectMeta: owner.ObjectMeta, Spec: clusterv1.ClusterSpec{ClusterNetwork: owner.Spec.ClusterNetwork}}
	setting.Record = plane.Record{Engine: cmp.Or(kcp.Spec.Engine, n.DefaultEngine), Remote: kcp.Spec.Deployment.ExternalClusterReference != nil}
	setting.IsPrivileged = slices.Contains(n.PrivilegedNamespaces, kcp.Namespace)
	_, problems := check.ControlPlane(kcp, setting)
	return problems
}

// sortOut makes warnings of the problems that may be none.
func sortOut(problems field.ErrorList, isUnsure func(*field.Error) bool) Result {
	var sure, unsure field.ErrorList
	for _, problem := range problems {
		if isUnsure(problem) {
			unsure = append(unsure, problem)
		} else {
			sure = append(sure, problem)
		}
	}
	return Result{Errors: messagesOf(sure), Warnings: messagesOf(unsure)}
}

func (n neighbours) checkControlPlane(source string, kcp *v1alpha2.KamajiControlPlane) Result {
	owner := n.clusterOf(source, kcp)
	if owner == nil {
		result := sortOut(n.problemsOf(kcp, cluster{ObjectMeta: metav1.ObjectMeta{Name: kcp.Name}}), dependsOnCluster)
		result.Warnings = append(result.Warnings, "metadata.name: no Cluster here names it in spec.controlPlaneRef, so it was checked with the default network")
		return result
	}
	if owner.unreadable != nil {
		return Result{Errors: []string{fmt.Sprintf("Cluster %s: %v", owner.Name, owner.unreadable)}}
	}
	return Result{Errors: messagesOf(n.problemsOf(kcp, *owner))}
}

// checkTemplate checks the control plane that the template gives before any patch, at the newest version of Kubernetes.
func (n neighbours) checkTemplate(template *v1alpha2.KamajiControlPlaneTemplate) Result {
	kcp := &v1alpha2.KamajiControlPlane{
		ObjectMeta: metav1.ObjectMeta{Namespace: template.Namespace, Name: "name", Annotations: template.Spec.Template.Metadata.Annotations},
		Spec:       v1alpha2.KamajiControlPlaneSpec{Settings: template.Spec.Template.Spec, Version: fmt.Sprintf("v1.%d.0", plane.NewestMinor)},
	}
	problems := n.problemsOf(kcp, cluster{ObjectMeta: kcp.ObjectMeta})
	for _, problem := range problems {
		problem.Field = "spec.template." + problem.Field
	}
	return sortOut(problems, func(problem *field.Error) bool {
		path := strings.FieldsFunc(strings.TrimPrefix(problem.Field, "spec.template.spec."), func(r rune) bool { return r == '.' || r == '[' })
		return dependsOnCluster(problem) || n.mayPatch(template, path[0])
	})
}

func checkDataStore(store *hangarv1.DataStore) Result {
	result := Result{Errors: messagesOf(backup.CheckSchedule(backup.ScheduleOfStore(store)))}
	_, err := catalog.EndpointsOf(store.Spec)
	if store.Spec.Managed != nil {
		err = managed.Check(*store.Spec.Managed)
	}
	if err != nil {
		result.Errors = append(result.Errors, err.Error())
	}
	return result
}

func checkBackup(one *hangarv1.Backup) Result {
	if destination := one.Spec.Destination; destination != nil {
		if _, err := bucket.Parse(destination.URL); err != nil {
			return Result{Errors: []string{"spec.destination.url: " + err.Error()}}
		}
	}
	return Result{}
}

func checkAccessRequest(request *hangarv1.AccessRequest) Result {
	if _, err := pki.ParsePublicKey([]byte(request.Spec.PublicKey)); err != nil {
		return Result{Errors: []string{"spec.publicKey: " + err.Error()}}
	}
	return Result{}
}
