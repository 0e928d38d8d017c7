package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// A rotation is what the flags ask to have replaced.
type rotation struct {
	certificates, ca, keys bool
	// grace is nil unless it is to be set.
	grace *time.Duration
	// queues is true if one that is under way is to be followed by another.
	queues bool
}

func (a *app) rotateCommand() *cobra.Command {
	var flags workFlags
	var wanted rotation
	var all bool
	var grace time.Duration
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "rotate NAME (--certificates | --ca | --keys | --all)",
		Short: "Replace a cluster's certificates, its CA or its keys",
		Long: `Replace a cluster's certificates, its CA or its keys, while its API serves.

A new CA needs every worker replaced twice, and this says when. New keys are done
only once the old tokens' grace period is over, which is a day unless set.`,
		Example: "  kubectl hangar rotate demo --keys\n  kubectl hangar rotate demo --all --grace=0s   # after a leak",
		RunE: func(cmd *cobra.Command, names []string) error {
			if all {
				wanted.certificates, wanted.ca, wanted.keys = true, true, true
			}
			if cmd.Flags().Changed("grace") {
				wanted.grace = &grace
			}
			return a.rotate(cmd.Context(), flags, names[0], wanted)
		},
	})
	cmd.Flags().BoolVar(&wanted.certificates, "certificates", false, "Reissue every certificate but the CAs. This revokes nothing.")
	cmd.Flags().BoolVar(&wanted.ca, "ca", false, "Replace the cluster's CA, which ends every kubeconfig.")
	cmd.Flags().BoolVar(&wanted.keys, "keys", false, "Replace the token key, the encryption key, the front proxy's CA and the datastore login.")
	cmd.Flags().BoolVar(&all, "all", false, "All three.")
	cmd.Flags().DurationVar(&grace, "grace", 0, "Set spec.keyRotation.graceSeconds: how long old tokens are still accepted.")
	cmd.Flags().BoolVar(&wanted.queues, "again", false, "If such a rotation is under way, have another follow it.")
	cmd.MarkFlagsOneRequired("certificates", "ca", "keys", "all")
	flags.addTo(cmd)
	return cmd
}

func (a *app) rotate(ctx context.Context, flags workFlags, name string, wanted rotation) error {
	if err := wanted.checkFlags(); err != nil {
		return err
	}
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	if err := wanted.checkAgainst(kcp); err != nil {
		return err
	}
	value := newValue()
	result := nameOf(kcp) + " has been rotated."
	if wanted.grace != nil {
		result += " spec.keyRotation.graceSeconds stays as it is now, and holds for the next rotation too."
	}
	return a.run(ctx, flags, kcp, job{
		edit:     func(kcp *controlPlane) { wanted.askFor(kcp, value) },
		question: wanted.question(kcp),
		isDone:   func(now *controlPlane) bool { return wanted.isDone(kcp, now) },
		result:   result,
	})
}

func (r rotation) checkFlags() error {
	switch {
	case !r.certificates && !r.ca && !r.keys:
		return usageError("name what to rotate: --certificates, --ca, --keys or --all")
	case r.grace == nil:
		return nil
	case !r.keys:
		return usageError("--grace needs --keys or --all")
	case *r.grace < 0 || r.grace.Seconds() > math.MaxInt32:
		return usageError("--grace must be from 0s to 68 years")
	default:
		return nil
	}
}

func (r rotation) checkAgainst(kcp *controlPlane) error {
	record := recordOf(kcp)
	isUnderWay := (r.ca && record.Rotation.Stage != "") || (r.keys && record.KeyRotation.Stage != "")
	switch err := checkCanRoll(kcp); {
	case err != nil:
		return err
	case !record.Served:
		return fmt.Errorf("%s has not served yet, so a rotation would do nothing. kubectl hangar status %s says why", nameOf(kcp), kcp.Name)
	case r.ca && kcp.Spec.Addons.Talos != nil:
		return errors.New("the CA of Talos workers cannot be rotated, since they hold it in their bundle. --certificates and --keys work")
	case isUnderWay && !r.queues:
		return fmt.Errorf("such a rotation is under way. To follow it: kubectl hangar status %s --namespace %s --watch. To have another follow it, add --again", kcp.Name, kcp.Namespace)
	default:
		return nil
	}
}

func (r rotation) askFor(kcp *controlPlane, value string) {
	for name, isWanted := range map[string]bool{v1alpha2.RotateCertificatesAnnotation: r.certificates, v1alpha2.RotateCAAnnotation: r.ca, v1alpha2.RotateKeysAnnotation: r.keys} {
		if isWanted {
			metav1.SetMetaDataAnnotation(&kcp.ObjectMeta, name, value)
		}
	}
	if r.grace != nil {
		kcp.Spec.KeyRotation.GraceSeconds = new(int32(r.grace.Seconds()))
	}
}

func (r rotation) question(kcp *controlPlane) string {
	effects := []string{"Its pods are replaced."}
	if r.ca {
		effects = append(effects, "Every kubeconfig stops working, and you must replace its workers twice.")
	}
	asked := kcp.DeepCopy()
	r.askFor(asked, "")
	if grace := plane.TokenGraceOf(asked.Spec.Settings); r.keys && grace == 0 {
		effects = append(effects, "Every service account's token stops working at once.")
	} else if r.keys {
		effects = append(effects, fmt.Sprintf("Its present tokens stop working after %s.", grace))
	}
	return fmt.Sprintf("Rotate %s? %s", nameOf(kcp), strings.Join(effects, " "))
}

// isDone goes by the annotations' present values, since a later request includes this one.
func (r rotation) isDone(before, now *controlPlane) bool {
	record := recordOf(now)
	hasEnded := func(rotation plane.Rotation, annotation string) bool {
		return rotation.Stage == "" && rotation.Value == now.Annotations[annotation]
	}
	switch {
	case r.ca && !hasEnded(record.Rotation, v1alpha2.RotateCAAnnotation):
		return false
	case r.keys && !hasEnded(record.KeyRotation, v1alpha2.RotateKeysAnnotation):
		return false
	}
	// Certificates have no stages. They are issued once the pods have been replaced with them.
	hasNewPods := !now.Status.OldestPodCreatedAt.Equal(before.Status.OldestPodCreatedAt)
	return hasNewPods && isAtRest(now) && status.Holds(conditionOf(now, v1alpha2.CertificatesAvailableCondition))
}
