package tenant

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/plane"
)

// The groups of the certificates that AccessRequests get.
const (
	AccessViewerGroup = plane.NamePrefix + "viewers"
	AccessAdminGroup  = plane.NamePrefix + "admins"
)

// accessRights give those groups their rights. A viewer has Kubernetes' role view, which leaves out Secrets, and reads some kinds that have no namespace.
func accessRights() []client.Object {
	const clusterViewer = plane.NamePrefix + "cluster-viewer"
	read := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"get", "list", "watch"}}
	}
	return []client.Object{
		clusterBinding(AccessAdminGroup, "cluster-admin", group(AccessAdminGroup)),
		clusterBinding(AccessViewerGroup, "view", group(AccessViewerGroup)),
		clusterRole(clusterViewer,
			read("", "nodes", "persistentvolumes"),
			read("storage.k8s.io", "storageclasses"),
			read("apiextensions.k8s.io", "customresourcedefinitions")),
		clusterBinding(clusterViewer, clusterViewer, group(AccessViewerGroup)),
	}
}
