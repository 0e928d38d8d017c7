package readiness

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// Of a large cluster's agents, only the first few are read, and the kubelets beside fewer still are asked.
const agentsRead, kubeletsAsked = 20, 2

// Tunnel calls a kubelet, through the API server and so through the tunnel. One that answers shows that the tunnel works.
func Tunnel(ctx context.Context, c *tenant.Client) plane.Verdict {
	h, err := c.Host()
	if err != nil {
		return plane.VerdictOf(err)
	}
	var agents corev1.PodList
	if err := h.Client.List(ctx, &agents, client.InNamespace(metav1.NamespaceSystem), client.MatchingLabels{"k8s-app": plane.KonnectivityAgent}, client.Limit(agentsRead)); err != nil {
		return plane.Retry(v1alpha2.ReasonRequestFailed, "The tunnel's agents cannot be listed: %v", err)
	}
	onWorkers := slices.DeleteFunc(agents.Items, func(agent corev1.Pod) bool { return agent.Spec.NodeName == "" })
	if len(onWorkers) == 0 {
		return plane.Skip(v1alpha2.ReasonNoWorkers, "No worker has an agent of the tunnel yet.")
	}

	verdict := plane.Retry(v1alpha2.ReasonAgentsNotReady, "No pod of %s in kube-system is ready.", plane.KonnectivityAgent)
	if trouble, found := kube.PodTrouble(onWorkers); found {
		verdict.Message += " " + trouble.Message
	}
	ready := slices.DeleteFunc(onWorkers, func(agent corev1.Pod) bool { return !kube.IsReady(agent) })
	for _, agent := range ready[:min(len(ready), kubeletsAsked)] {
		err := callKubelet(ctx, c, agent.Spec.NodeName)
		if err == nil {
			return plane.Succeed(v1alpha2.ReasonAnswering, "The API server reaches a kubelet through the tunnel.")
		}
		verdict = plane.Retry(v1alpha2.ReasonTunnelDown,
			"The API server does not reach the kubelet of %s. Check that workers reach the tunnel's port, and read the log of pod %s. %v", agent.Spec.NodeName, agent.Name, err)
	}
	return verdict
}

// callKubelet asks for an upgraded connection, as kubectl exec does. The API server dials that one anew, and closes it afterwards.
// A plain request could succeed on a connection from before a fault, and would leave one open that holds up a pod's end.
func callKubelet(ctx context.Context, c *tenant.Client, node string) error {
	path := "/api/v1/nodes/" + url.PathEscape(node) + "/proxy/no-such-path"
	status, body, err := send(ctx, c, path, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}})
	if err != nil {
		return err
	}
	// The API server's own refusals are JSON. The kubelet's is plain text, which is passed on.
	isFromKubelet := !json.Valid(body)
	if status == http.StatusNotFound && isFromKubelet {
		return nil
	}
	return plane.Retry(v1alpha2.ReasonNotReady, "The answer is %d %s.", status, http.StatusText(status))
}
