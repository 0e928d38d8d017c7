package cli

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/controllers/check"
	"github.com/hangar-capi/hangar/internal/conversion"
	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/pool"
)

// This file makes the manager's own checks of a conversion, with the user's rights. It only reads.

// A preview is what the conversion of one cluster would find.
type preview struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// DataStore is empty if the checks have not come so far.
	DataStore string              `json:"dataStore,omitempty"`
	IsRefused bool                `json:"refused"`
	Findings  conversion.Findings `json:"findings"`
}

func (p preview) with(findings conversion.Findings) preview {
	p.Findings = append(conversion.Findings{}, findings...)
	p.IsRefused = findings.Refuse()
	return p
}

func (a *app) preview(ctx context.Context, flags convertFlags, present *controlPlane) (preview, error) {
	defer a.whileSlow(says("Checking " + nameOf(present)))()
	kcp, record := present.DeepCopy(), recordOf(present)
	flags.askConversion(kcp)
	found := preview{Namespace: kcp.Namespace, Name: kcp.Name}

	setting, namespace := check.WithoutManager(true), &corev1.Namespace{}
	setting.Record, setting.Cluster = record, &clusterv1.Cluster{}
	if err := a.client.Get(ctx, client.ObjectKey{Namespace: kcp.Namespace, Name: plane.ClusterName(kcp)}, setting.Cluster); err != nil {
		return found, fmt.Errorf("reading its Cluster: %w", err)
	}
	if err := a.client.Get(ctx, client.ObjectKey{Name: kcp.Namespace}, namespace); err != nil {
		return found, err
	}
	setting.IsPrivileged = isolation.IsPrivileged(namespace)
	spec, problems := check.ControlPlane(kcp, setting)
	if len(problems) > 0 {
		return found.with(conversion.FindingsOf(problems)), nil
	}
	if spec.Spec.DataStoreSelector != nil {
		var stores hangarv1.DataStoreList
		if err := a.client.List(ctx, &stores); err != nil {
			return found, err
		}
		chosen, err := likelyStore(spec, record, stores.Items)
		if err != nil {
			return found.with(conversion.Findings{{IsRefusal: true, Subject: "spec.dataStoreSelector", Text: err.Error()}}), nil
		}
		spec = spec.WithStore(chosen)
	}

	survey, err := conversion.Check(ctx, a.client, spec, record)
	if err != nil {
		return found, err
	}
	dataSize, err := a.lastDataSize(ctx, kcp)
	found.DataStore = spec.DataStore
	return found.with(survey.CheckRoom(dataSize)), err
}

// likelyStore is the one that the spec's selector has picked, or would pick now.
func likelyStore(spec *plane.Plane, record plane.Record, stores []hangarv1.DataStore) (string, error) {
	if record.Chosen != "" {
		return record.Chosen, nil
	}
	var candidates []pool.Candidate
	for _, store := range stores {
		candidates = append(candidates, pool.Candidate{Store: store, Tenants: store.Status.Tenants})
	}
	return pool.Choose(candidates, pool.Want{Namespace: spec.Namespace, Selector: spec.Spec.DataStoreSelector})
}

// lastDataSize is that in the cluster's newest Backup. It is zero if there is none.
func (a *app) lastDataSize(ctx context.Context, kcp *controlPlane) (int64, error) {
	if kcp.Status.LastBackup == nil {
		return 0, nil
	}
	var last hangarv1.Backup
	err := a.client.Get(ctx, client.ObjectKey{Namespace: kcp.Namespace, Name: kcp.Status.LastBackup.Name}, &last)
	if last.Status.DataSize == nil {
		return 0, client.IgnoreNotFound(err)
	}
	return last.Status.DataSize.Value(), nil
}

// showPreviews prints them, and fails if one is refused.
func (a *app) showPreviews(previews ...preview) error {
	var text strings.Builder
	var outcome error
	for _, one := range previews {
		verdict := paint(a.Out, green, "can be converted, into DataStore "+one.DataStore)
		if one.IsRefused {
			verdict = paint(a.Out, red, "would be refused")
			outcome = exitError{code: exitFailed}
		}
		fmt.Fprintf(&text, "%s/%s %s.\n", one.Namespace, one.Name, verdict)
		for _, finding := range one.Findings {
			fmt.Fprintf(&text, "  %s\n", oneLine(finding.String()))
		}
	}
	if err := show(a, listOf[preview]{Items: previews}, text.String()); err != nil {
		return err
	}
	return outcome
}
