package tenant

import (
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/plane"
)

// BackgroundSchema is the FlowSchema of the requests that do not keep a cluster awake.
const BackgroundSchema = "hangar-background"

// backgroundSchema only has those requests counted apart. They keep the priority that people's have.
func backgroundSchema(ignoredUsers []string) []client.Object {
	// It comes after Kubernetes' own schemas for its programs, and before those for service accounts and for everyone else.
	const precedence = 8900
	all := []string{"*"}
	byUser := func(name string) flowcontrolv1.Subject {
		return flowcontrolv1.Subject{Kind: flowcontrolv1.SubjectKindUser, User: &flowcontrolv1.UserSubject{Name: name}}
	}
	byGroup := func(name string) flowcontrolv1.Subject {
		return flowcontrolv1.Subject{Kind: flowcontrolv1.SubjectKindGroup, Group: &flowcontrolv1.GroupSubject{Name: name}}
	}
	programs := flowcontrolv1.PolicyRulesWithSubjects{
		Subjects:         []flowcontrolv1.Subject{byGroup("system:unauthenticated"), byGroup(plane.MonitoringGroup), byUser(plane.KonnectivityAudience)},
		ResourceRules:    []flowcontrolv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
		NonResourceRules: []flowcontrolv1.NonResourcePolicyRule{{Verbs: all, NonResourceURLs: all}},
	}
	for _, name := range ignoredUsers {
		programs.Subjects = append(programs.Subjects, byUser(name))
	}
	// Cluster API has the kubeconfig that people get too, so only the shape of its requests tells them apart.
	// Its probe asks for "/", which a FlowSchema takes for every path that is no resource's.
	clusterAPI := flowcontrolv1.PolicyRulesWithSubjects{
		Subjects: []flowcontrolv1.Subject{byUser(plane.Admin)},
		ResourceRules: []flowcontrolv1.ResourcePolicyRule{
			{Verbs: []string{"watch"}, APIGroups: []string{""}, Resources: []string{"nodes"}, ClusterScope: true},
			// It looks at a MachinePool's bootstrap token every few minutes, and replaces that.
			{Verbs: []string{"get", "create", "update"}, APIGroups: []string{""}, Resources: []string{"secrets"}, Namespaces: []string{metav1.NamespaceSystem}},
		},
		NonResourceRules: []flowcontrolv1.NonResourcePolicyRule{{Verbs: []string{"get"}, NonResourceURLs: []string{"/"}}},
	}
	return []client.Object{&flowcontrolv1.FlowSchema{ObjectMeta: named("", BackgroundSchema), Spec: flowcontrolv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: "global-default"},
		MatchingPrecedence:         precedence,
		DistinguisherMethod:        &flowcontrolv1.FlowDistinguisherMethod{Type: flowcontrolv1.FlowDistinguisherMethodByUserType},
		Rules:                      []flowcontrolv1.PolicyRulesWithSubjects{programs, clusterAPI},
	}}}
}
