//go:build linux

package lab

import (
	"context"

	"github.com/hangar-capi/hangar/hack/toolbox"
)

// EnforcePolicies runs kube-router's firewall in the cluster's node, until stop is called. The lab's own network ignores NetworkPolicies.
func (c Cluster) EnforcePolicies(ctx context.Context) (stop func(context.Context) error, err error) {
	program, err := toolbox.KubeRouter.Path(ctx)
	if err != nil {
		return nil, err
	}
	const pidFile = "/run/kube-router.pid"
	agent := c.Command(context.WithoutCancel(ctx), "sh", "-c", "echo $$ >"+pidFile+` && exec "$0" "$@"`,
		program, "--kubeconfig="+adminKubeconfig, "--hostname-override="+c.Name, "--service-cluster-ip-range="+c.serviceRange(),
		"--run-firewall", "--run-router=false", "--run-service-proxy=false", "--enable-cni=false", "--health-port=0")
	stop = func(ctx context.Context) error {
		// Its rules outlive it.
		_, err := c.Run(ctx, "sh", "-c", "kill -KILL $(cat "+pidFile+") && iptables-save -t filter | grep -v -E 'KUBE-(ROUTER|POD-FW|NWPLCY)' | iptables-restore")
		return err
	}
	return stop, c.lab.Daemon("kube-router", agent)
}
