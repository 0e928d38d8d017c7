package builtin

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/workload"
)

// checkAnonymousPaths stalls on an authentication file with which no pod would turn ready, or no worker could join.
func checkAnonymousPaths(ctx context.Context, target hosting.Target, spec *plane.Plane) error {
	for _, entry := range workload.AuthenticationConfig(spec) {
		file, err := readEntry(ctx, target, entry)
		if err != nil {
			return err
		}
		if closed := workload.ClosedPaths(file); len(closed) > 0 {
			return plane.Stall(v1alpha2.ReasonInvalidSpec, "The file that --authentication-config names in spec.apiServer.extraArgs closes %s to anonymous callers. "+
				"The probes and joining workers need that: set anonymous.enabled, and list each path in anonymous.conditions.", strings.Join(closed, ", "))
		}
	}
	return nil
}

// readEntry reads one key of a Secret or a ConfigMap. It returns nothing if the object or the key is missing.
func readEntry(ctx context.Context, target hosting.Target, entry workload.Entry) ([]byte, error) {
	if entry.Secret != "" {
		secret, err := kube.GetLive[corev1.Secret](ctx, target.Host, target.ID.Key(entry.Secret))
		if secret == nil {
			return nil, err
		}
		return secret.Data[entry.Key], nil
	}
	configMap, err := kube.GetLive[corev1.ConfigMap](ctx, target.Host, target.ID.Key(entry.ConfigMap))
	if configMap == nil {
		return nil, err
	}
	return []byte(configMap.Data[entry.Key]), nil
}
