package tenant

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// addTalos keeps the token that every Talos worker joins with, which no bootstrap provider makes, and removes the one before it.
func (c *Contents) addTalos(formerID, token string) {
	id, secret, _ := strings.Cut(token, ".")
	if formerID != "" && formerID != id {
		c.Unwanted = append(c.Unwanted, &corev1.Secret{ObjectMeta: named(metav1.NamespaceSystem, bootstraputil.BootstrapTokenSecretName(formerID))})
	}
	if token == "" && formerID == "" {
		return
	}
	// Workers look for trustd at the backends of the kubernetes Service too.
	const role = "system:talos-nodes"
	c.add(token != "", []client.Object{
		clusterRole(role, rbacv1.PolicyRule{APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: []string{"get", "list", "watch"}}),
		clusterBinding(role, role, group(nodeGroup)),
	})
	if token == "" {
		return
	}
	c.Wanted = append(c.Wanted, &corev1.Secret{
		ObjectMeta: named(metav1.NamespaceSystem, bootstraputil.BootstrapTokenSecretName(id)),
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		Data: map[string][]byte{
			bootstrapapi.BootstrapTokenIDKey:               []byte(id),
			bootstrapapi.BootstrapTokenSecretKey:           []byte(secret),
			bootstrapapi.BootstrapTokenUsageAuthentication: []byte("true"),
			bootstrapapi.BootstrapTokenExtraGroupsKey:      []byte(JoinerGroup),
		},
	})
}
