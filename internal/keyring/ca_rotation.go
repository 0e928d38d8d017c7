package keyring

import (
	"context"
	"crypto/x509"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// nextPair is where the CA's Secret holds the new CA, until that takes the old one's place. One write moves both keys.
const nextPair = "next"

// kamajisPair is where Kamaji has the same CA a second time. In a converted cluster's Secret, that goes with the CA.
const kamajisPair = "ca"

// rotateCA brings the CA's Secret to the recorded stage.
func (k Keyring) rotateCA(ctx context.Context, id plane.Identity, record plane.Record, secret *corev1.Secret, now time.Time) (*corev1.Secret, error) {
	return k.update(ctx, id, secret, func(current *corev1.Secret) (pki.Files, error) { return atStage(current, record, now) })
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
		if stage == plane.DroppingOld || stage == plane.ReplacingWorkersAgain {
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
	case stage != plane.TrustingBoth && stage != plane.ReplacingWorkers:
		next.Trusted = []*x509.Certificate{next.Trusted[0], ca.Trusted[0]}
		files.SetPair("tls", next.Pair())
		files.DeletePair(nextPair)
		files.DeletePair(kamajisPair)
	}
	return files, nil
}
