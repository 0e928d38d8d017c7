package managed

import (
	"context"
	"encoding/json"
	"fmt"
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

// The entries of the store's Secrets.
const (
	formatEntry   = "format"
	caEntry       = "ca"
	peerCAEntry   = "peer-ca"
	serverEntry   = "server"
	peerEntry     = "peer"
	stateEntry    = "initial-cluster-state"
	rebuildsEntry = "rebuilds"
	spreadEntry   = "spread"
	// format is the one that is written. Format 1 lacks rebuildsEntry and spreadEntry, and is read as it is.
	format       = "2"
	stateForming = "new"
	stateFormed  = "existing"
)

// Keys are a store's authorities. Peers have their own, since a tenant's certificate would otherwise pass the peer port.
type Keys struct {
	CA, PeerCA pki.Authority
	// Formed is true once the members have had a quorum.
	Formed bool
	// IsSpread is true if the members had a node each when all last had one. They must then keep that.
	IsSpread bool
	Rebuilds Rebuilds

	// secret is what they were read from.
	secret *corev1.Secret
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
	if !slices.Contains([]string{"1", format}, string(files[formatEntry])) {
		err = fmt.Errorf("its entry %s is not 1 or %s, the formats that this Hangar reads", formatEntry, format)
	}
	if text, isThere := files[rebuildsEntry]; isThere && err == nil {
		err = json.Unmarshal(text, &keys.Rebuilds)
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
	keys.IsSpread = string(files[spreadEntry]) == "true"
	keys.secret = secret
	return keys, nil
}

// openKeys returns the keys, with CAs that are not about to end. It reads them past the cache, since they say whether the members may run.
func (e Etcd) openKeys(ctx context.Context, h kube.Host, now time.Time) (Keys, error) {
	secret, err := kube.GetLive[corev1.Secret](ctx, h, e.Key(e.KeysSecret()))
	if err != nil {
		return Keys{}, err
	}
	if secret == nil {
		return e.createKeys(ctx, h, now)
	}
	keys, err := e.parseKeys(secret)
	if err != nil || !keys.CA.IsDue(now) {
		return keys, err
	}
	log.FromContext(ctx).Info("Renewing the store's CAs")
	renewed := pki.Files{}
	for name, authority := range map[string]pki.Authority{caEntry: keys.CA, peerCAEntry: keys.PeerCA} {
		authority, err := authority.Renewed(now)
		if err != nil {
			return Keys{}, err
		}
		renewed.SetPair(name, authority.Pair())
	}
	return e.changeKeys(ctx, h, keys, renewed)
}

// changeKeys replaces entries of the Secret, unless that has changed since it was read.
func (e Etcd) changeKeys(ctx context.Context, h kube.Host, keys Keys, entries pki.Files) (Keys, error) {
	changed := keys.secret.DeepCopy()
	maps.Copy(changed.Data, entries)
	changed.Data[formatEntry] = []byte(format)
	if err := h.Client.Patch(ctx, changed, client.MergeFromWithOptions(keys.secret, client.MergeFromWithOptimisticLock{})); err != nil {
		return keys, kube.WriteError(err, changed)
	}
	return e.parseKeys(changed)
}

// createKeys makes the keys of a new store, or of one whose namespace was deleted. Any other store waits for its keys to be restored.
// The data does not depend on the CAs, but a restore of the objects would bring certificates that do.
func (e Etcd) createKeys(ctx context.Context, h kube.Host, now time.Time) (Keys, error) {
	hasClaims, err := e.hasVolumes(ctx, h)
	if err != nil {
		return Keys{}, err
	}
	released, err := e.releasedVolumes(ctx, h)
	if err != nil {
		return Keys{}, err
	}
	hasLostNamespace := !hasClaims && len(released) > 0
	if isNew := !hasClaims && !e.served; !isNew && !hasLostNamespace {
		return Keys{}, e.keysMissing()
	}

	// What the annotations ask for was meant for the data as it was before.
	state, rebuilds := stateFormed, Rebuilds{}.begun(Rebuild{}, e.asked.Restore, e.asked.Raise)
	if !hasLostNamespace {
		state, rebuilds.Current = stateForming, newStore(now)
	}
	files, err := rebuilds.entry()
	if err != nil {
		return Keys{}, err
	}
	files[formatEntry], files[stateEntry] = []byte(format), []byte(state)
	for _, name := range []string{caEntry, peerCAEntry} {
		authority, err := pki.NewAuthority(e.Name()+"-"+name, now)
		if err != nil {
			return Keys{}, err
		}
		files.SetPair(name, authority.Pair())
	}
	secret := &corev1.Secret{ObjectMeta: e.unowned(e.KeysSecret()), Data: files}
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

// HasFormed says whether the members have ever had a quorum. With the keys gone, a volume or the DataStore's annotation is taken to mean so.
func (e Etcd) HasFormed(ctx context.Context, h kube.Host) (bool, error) {
	secret, err := kube.GetLive[corev1.Secret](ctx, h, e.Key(e.KeysSecret()))
	if err != nil {
		return false, err
	}
	if secret != nil {
		return string(secret.Data[stateEntry]) != stateForming, nil
	}
	if e.served {
		return true, nil
	}
	return e.hasVolumes(ctx, h)
}

// MarkFormed stops a member with an empty volume from ever starting a new cluster. Kubelets restart members
// without the manager, so the members read this from the Secret, and the pod template stays as it is.
func (e Etcd) MarkFormed(ctx context.Context, h kube.Host, keys Keys) (Keys, error) {
	if keys.Formed {
		return keys, nil
	}
	return e.changeKeys(ctx, h, keys, pki.Files{stateEntry: []byte(stateFormed)})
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
