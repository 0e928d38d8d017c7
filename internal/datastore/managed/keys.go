package managed

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The entries of the store's Secrets.
const (
	formatEntry  = "format"
	caEntry      = "ca"
	peerCAEntry  = "peer-ca"
	serverEntry  = "server"
	peerEntry    = "peer"
	stateEntry   = "initial-cluster-state"
	format       = "1"
	stateForming = "new"
	stateFormed  = "existing"
)

// Keys are a store's authorities. Peers have their own, since a tenant's certificate would otherwise pass the peer port.
type Keys struct {
	CA, PeerCA pki.Authority
	// Formed is true once the members have had a quorum.
	Formed bool
}

// ReadKeys returns the keys of an etcd that has been set up.
func (e Etcd) ReadKeys(ctx context.Context, h kube.Host) (Keys, error) {
	secret, err := kube.GetCachedOrLive[corev1.Secret](ctx, h, e.Key(e.KeysSecret()))
	if err != nil {
		return Keys{}, err
	}
	if secret == nil {
		return Keys{}, e.keysMissing()
	}
	return e.parseKeys(secret)
}

func (e Etcd) keysMissing() error {
	return plane.Stall(v1alpha2.ReasonKeysMissing,
		"Secret %s is missing, and the store's data cannot be served without it. Restore it from a backup.", e.Key(e.KeysSecret()))
}

func (e Etcd) parseKeys(secret *corev1.Secret) (keys Keys, err error) {
	files := pki.Files(secret.Data)
	if string(files[formatEntry]) != format {
		err = fmt.Errorf("its entry %s is not %s, the only format that this Hangar reads", formatEntry, format)
	}
	if err == nil {
		keys.CA, err = pki.ParseAuthority(files.Pair(caEntry))
	}
	if err == nil {
		keys.PeerCA, err = pki.ParseAuthority(files.Pair(peerCAEntry))
	}
	if err != nil {
		return Keys{}, plane.Stall(v1alpha2.ReasonKeysInvalid, "Secret %s cannot be used: %v. Restore it from a backup.", e.Key(secret.Name), err)
	}
	keys.Formed = string(files[stateEntry]) == stateFormed
	return keys, nil
}

// openKeys makes the keys, unless they exist, or a volume or the DataStore shows that they once did.
func (e Etcd) openKeys(ctx context.Context, h kube.Host, now time.Time) (Keys, error) {
	secret, err := kube.GetCachedOrLive[corev1.Secret](ctx, h, e.Key(e.KeysSecret()))
	if err != nil {
		return Keys{}, err
	}
	if secret != nil {
		return e.parseKeys(secret)
	}
	used, err := e.hasVolumes(ctx, h)
	if err != nil {
		return Keys{}, err
	}
	if used || e.served {
		return Keys{}, e.keysMissing()
	}
	if err := EnsureNamespace(ctx, h); err != nil {
		return Keys{}, err
	}

	files := pki.Files{formatEntry: []byte(format), stateEntry: []byte(stateForming)}
	for _, name := range []string{caEntry, peerCAEntry} {
		authority, err := pki.NewAuthority(e.Name()+"-"+name, now)
		if err != nil {
			return Keys{}, err
		}
		files.SetPair(name, authority.Pair())
	}
	secret = &corev1.Secret{ObjectMeta: e.unowned(e.KeysSecret()), Data: files}
	if err := h.Client.Create(ctx, secret); err != nil {
		return Keys{}, kube.WriteError(err, secret)
	}
	return e.parseKeys(secret)
}

func (e Etcd) hasVolumes(ctx context.Context, h kube.Host) (bool, error) {
	count, err := e.countVolumes(ctx, h)
	return count > 0, err
}

func (e Etcd) countVolumes(ctx context.Context, h kube.Host) (count int, err error) {
	for member := range Members {
		volume, err := kube.GetLive[corev1.PersistentVolumeClaim](ctx, h, e.Key(e.volume(member)))
		if err != nil {
			return 0, err
		}
		if volume != nil {
			count++
		}
	}
	return count, nil
}

// HasFormed says whether the members have ever had a quorum. With the keys gone, a volume is taken to mean so.
func (e Etcd) HasFormed(ctx context.Context, h kube.Host) (bool, error) {
	secret, err := kube.GetLive[corev1.Secret](ctx, h, e.Key(e.KeysSecret()))
	if err != nil {
		return false, err
	}
	if secret == nil {
		return e.hasVolumes(ctx, h)
	}
	return string(secret.Data[stateEntry]) != stateForming, nil
}

// MarkFormed stops a member with an empty volume from ever starting a new cluster. Kubelets restart members
// without the manager, so the members read this from the Secret, and the pod template stays as it is.
func (e Etcd) MarkFormed(ctx context.Context, h kube.Host) error {
	secret, err := kube.GetCachedOrLive[corev1.Secret](ctx, h, e.Key(e.KeysSecret()))
	if err == nil && secret == nil {
		err = e.keysMissing()
	}
	if err != nil || string(secret.Data[stateEntry]) == stateFormed {
		return err
	}
	before := secret.DeepCopy()
	secret.Data[stateEntry] = []byte(stateFormed)
	return kube.WriteError(h.Client.Patch(ctx, secret, client.MergeFrom(before)), secret)
}

// memberFiles renders what the members mount. It holds no CA's key.
func (e Etcd) memberFiles(keys Keys, current pki.Files, now time.Time) (pki.Files, error) {
	members := e.memberHost("*")
	files, err := pki.Renew(current, map[string]pki.Leaf{
		// 127.0.0.1 is for people who forward a port.
		serverEntry: {Issuer: keys.CA, User: e.Name(), Hosts: []string{serviceHost(e.Name()), members, "localhost", "127.0.0.1"}},
		peerEntry:   {Issuer: keys.PeerCA, User: e.Name(), Hosts: []string{members}, AlsoClient: true},
	}, now)
	if err != nil {
		return nil, err
	}
	files[caEntry+".crt"], files[peerCAEntry+".crt"] = keys.CA.Bundle(), keys.PeerCA.Bundle()
	return files, nil
}
