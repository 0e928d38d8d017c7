package keyring

import (
	"context"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// nextPair is where the CA's Secret holds the new CA, until that takes the old one's place. One write moves both keys.
const nextPair = "next"

// rotate brings the CA's Secret to the recorded stage.
func (k Keyring) rotate(ctx context.Context, id plane.Identity, record plane.Record, secret *corev1.Secret, now time.Time) (*corev1.Secret, error) {
	isSame := func(files pki.Files) bool { return maps.EqualFunc(files, secret.Data, slices.Equal) }
	if files, err := atStage(secret, record, now); err != nil || isSame(files) {
		return secret, err
	}
	secret, err := k.mustGetLive(ctx, id, id.CASecret())
	if err != nil {
		return nil, err
	}
	files, err := atStage(secret, record, now)
	if err != nil || isSame(files) {
		return secret, err
	}
	changed := secret.DeepCopy()
	changed.Data = files
	log.FromContext(ctx).Info("Bringing the CA's Secret to a stage of its rotation", "stage", record.Rotation.Stage)
	return changed, kube.WriteError(k.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(secret, client.MergeFromWithOptimisticLock{})), changed)
}

// atStage is what the Secret holds at the recorded stage. A Secret with neither of the recorded CAs is left for checkRecord to refuse.
func atStage(secret *corev1.Secret, record plane.Record, now time.Time) (pki.Files, error) {
	files, stage := pki.Files(maps.Clone(secret.Data)), record.Rotation.Stage
	ca, err := parseCA(secret)
	if err != nil || stage == "" {
		return files, err
	}
	next, nextErr := pki.ParseAuthority(files.Pair(nextPair))
	switch {
	case ca.Pin() == record.Rotation.Next:
		if stage == plane.DroppingOld {
			files.SetPair("tls", ca.Signer())
		}
	case ca.Pin() != record.CA:
	case stage == plane.TrustingBoth && nextErr != nil:
		next, err = pki.NewAuthority(caName, now)
		if err != nil {
			return nil, err
		}
		files.SetPair(nextPair, next.Pair())
		ca.Trusted = append(ca.Trusted, next.Trusted[0])
		files.SetPair("tls", ca.Pair())
	case stage != plane.TrustingBoth && (nextErr != nil || next.Pin() != record.Rotation.Next):
		return nil, plane.Stall(v1alpha2.ReasonKeysChanged, "Secret %s has lost the new CA (%s), which workers may already use. Put it back.", secret.Name, record.Rotation.Next)
	case stage == plane.Reissuing || stage == plane.DroppingOld:
		next.Trusted = []*x509.Certificate{next.Trusted[0], ca.Trusted[0]}
		files.SetPair("tls", next.Pair())
		delete(files, nextPair+".crt")
		delete(files, nextPair+".key")
	}
	return files, nil
}
