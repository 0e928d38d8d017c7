package tenant

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const quotaPolicyName = "hangar-over-quota"

// isEssential is true of what a worker needs in order to join and to run its DaemonSets, of what a new version of the control plane makes as it starts,
// and of Hangar's own objects.
const isEssential = `request.resource.resource in ['leases', 'nodes', 'csinodes', 'certificatesigningrequests', 'bindings']
|| request.userInfo.username in ['kubernetes-super-admin', 'system:apiserver', 'system:kube-controller-manager', 'system:serviceaccount:kube-system:daemon-set-controller']
|| request.resource.resource == 'secrets' && request.namespace == 'kube-system' && request.name.startsWith('bootstrap-token-')`

// isInTheWayOfDeletion is true of an update that could keep its namespace's deletion from ever getting a write through.
const isInTheWayOfDeletion = `request.resource.resource != 'namespaces' && namespaceObject != null && has(namespaceObject.metadata.deletionTimestamp)
&& !has(oldObject.metadata.deletionTimestamp)`

// quotaPolicy refuses new objects, with a message that says why. It matches no subresource, so tokens, evictions and status go on.
// While the store refuses writes it refuses updates too, since etcd puts each write into its log before it refuses it.
func quotaPolicy(refusesWrites bool) []client.Object {
	const why = "this cluster uses more of its datastore than its quota allows"
	refuse := func(allowed, message string) admissionv1.Validation {
		return admissionv1.Validation{Expression: allowed, Message: message, Reason: new(metav1.StatusReasonForbidden)}
	}
	updates := refuse("request.operation != 'UPDATE' || !("+isInTheWayOfDeletion+")", why+", and this namespace is being deleted")
	if refusesWrites {
		updates = refuse("request.operation != 'UPDATE' || request.resource.resource == 'namespaces' || "+isEssential,
			why+", and has gone on growing, so it takes no changes for some minutes")
	}
	everything := admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
		Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*"}},
	}}
	return []client.Object{
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named("", quotaPolicyName), Spec: admissionv1.ValidatingAdmissionPolicySpec{
			FailurePolicy:    new(admissionv1.Ignore), // the store is what enforces the quota
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{everything}},
			Validations: []admissionv1.Validation{
				refuse("request.operation != 'CREATE' || "+isEssential, why+", so it takes no new objects: delete some, and it will within minutes"),
				updates,
			},
		}},
		&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: named("", quotaPolicyName), Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: quotaPolicyName, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		}},
	}
}
