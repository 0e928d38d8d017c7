package hostname

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// A Registry reads and writes the claims. It makes no request for names that a control plane has already.
type Registry struct{ Host kube.Host }

// A Request asks for the names of one control plane.
type Request struct {
	Asker hangarv1.HostnameHolder
	// Created is when the control plane was.
	Created time.Time
	// Asked are the names in the spec, the hostname first. Used are those, and the former ones.
	Asked, Used []string
	// Served are its ServedNames.
	Served []string
}

// Check stalls if another cluster has one of the names in the spec. It claims nothing.
func (r Registry) Check(ctx context.Context, request Request) error {
	for _, name := range request.Asked {
		if _, _, err := r.consider(ctx, name, request); err != nil {
			return err
		}
	}
	return nil
}

// Claim takes the names that no other cluster has, and returns those that the control plane then holds.
//
// A former name is taken only together with the hostname. After that it is merely kept, so an administrator can free it by deleting its claim.
func (r Registry) Claim(ctx context.Context, request Request) (held []string, err error) {
	if len(request.Asked) == 0 {
		return nil, nil
	}
	hasHostname, err := r.holds(ctx, request.Asked[0], request.Asker)
	if err != nil {
		return nil, err
	}
	// The hostname comes last, so that a failure on the way leaves the former names to be taken.
	for _, name := range slices.Backward(request.Used) {
		isHeld, err := r.holds(ctx, name, request.Asker)
		if err != nil {
			return nil, err
		}
		if isFreed := hasHostname && !isHeld && !slices.Contains(request.Asked, name); isFreed {
			continue
		}
		err = r.take(ctx, name, request)
		if err == nil {
			held = append(held, name)
		} else if plane.VerdictOf(err).Reason != v1alpha2.ReasonHostnameTaken {
			return nil, err
		}
	}
	return held, nil
}

// holds goes by the cache. That shows writes in their order, so with the hostname it has the former names.
func (r Registry) holds(ctx context.Context, name string, asker hangarv1.HostnameHolder) (bool, error) {
	claim, err := kube.GetCached[hangarv1.HostnameClaim](ctx, r.Host, types.NamespacedName{Name: name})
	return claim != nil && indexOf(asker, claim.Holders) >= 0, err
}

func (r Registry) take(ctx context.Context, name string, request Request) error {
	claim, holders, err := r.consider(ctx, name, request)
	if err != nil {
		return err
	}
	return r.write(ctx, claim, holders)
}

// consider returns a name's claim, which is blank if there is none, and its holders once the request has been granted. It stalls if that cannot be.
func (r Registry) consider(ctx context.Context, name string, request Request) (*hangarv1.HostnameClaim, []hangarv1.HostnameHolder, error) {
	key, asker := types.NamespacedName{Name: name}, request.Asker
	claim, err := kube.GetCached[hangarv1.HostnameClaim](ctx, r.Host, key)
	if err != nil {
		return nil, nil, err
	}
	if claim != nil && slices.Equal(granted(asker, claim.Holders), claim.Holders) {
		return claim, claim.Holders, nil
	}
	claim, err = kube.GetLive[hangarv1.HostnameClaim](ctx, r.Host, key)
	if err != nil {
		return nil, nil, err
	}
	if claim == nil {
		claim = &hangarv1.HostnameClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	for _, rival := range rivalsOf(asker, claim.Holders) {
		remains, err := r.remainsOf(ctx, rival)
		if err != nil {
			return nil, nil, err
		}
		if !yields(rival, remains, asker) {
			return nil, nil, taken(name, rival, asker)
		}
	}
	if indexOf(asker, claim.Holders) < 0 {
		err = r.checkUnclaimed(ctx, name, request)
	}
	return claim, granted(asker, claim.Holders), err
}

// checkUnclaimed keeps a name for a control plane that serves under it, and has yet to claim it. After an upgrade, a move or a restore, none has.
// Of two that do, the older goes first.
func (r Registry) checkUnclaimed(ctx context.Context, name string, request Request) error {
	users, err := r.UsersOf(ctx, name)
	if err != nil {
		return err
	}
	asker, isServing := request.Asker, slices.Contains(request.Served, name)
	for _, user := range users {
		// Only its own kubeconfig tells which hosting cluster another is in, so they count as one.
		isSamePlace := (user.Spec.Deployment.ExternalClusterReference != nil) == (asker.Router.HostingCluster != "")
		other := hangarv1.HostnameHolder{Namespace: user.Namespace, ControlPlane: user.Name, Router: RouterOf(user.Spec.Network, asker.Router.HostingCluster)}
		isRival := isSamePlace && !isSameControlPlane(other, asker) && MayBeSame(other.Router, asker.Router)
		goesFirst := !isServing || user.CreationTimestamp.Time.Before(request.Created)
		if isRival && goesFirst && slices.Contains(ServedNames(&user), name) {
			return taken(name, other, asker)
		}
	}
	return nil
}

// remainsOf does not ask the cache, which lacks the control planes of other managers.
func (r Registry) remainsOf(ctx context.Context, holder hangarv1.HostnameHolder) (Remains, error) {
	kcp, kcpErr := kube.GetLive[v1alpha2.KamajiControlPlane](ctx, r.Host, types.NamespacedName{Namespace: holder.Namespace, Name: holder.ControlPlane})
	cluster, clusterErr := kube.GetLive[clusterv1.Cluster](ctx, r.Host, types.NamespacedName{Namespace: holder.Namespace, Name: holder.Cluster})
	return Remains{ControlPlane: kcp != nil, Cluster: cluster != nil}, errors.Join(kcpErr, clusterErr)
}

// HoldsOnGateway says whether a control plane has any name on a Gateway.
func (r Registry) HoldsOnGateway(ctx context.Context, controlPlane types.NamespacedName) (bool, error) {
	claims, err := r.claimsOf(ctx, controlPlane)
	isOnGateway := func(holder hangarv1.HostnameHolder) bool {
		return keyOf(holder) == controlPlane && holder.Router.Kind == gatewayKind
	}
	return slices.ContainsFunc(claims, func(claim hangarv1.HostnameClaim) bool { return slices.ContainsFunc(claim.Holders, isOnGateway) }), err
}

// ReleaseOthers gives up what a control plane holds, but for those names on the asker's router.
func (r Registry) ReleaseOthers(ctx context.Context, asker hangarv1.HostnameHolder, kept []string) error {
	controlPlane := types.NamespacedName{Namespace: asker.Namespace, Name: asker.ControlPlane}
	return r.release(ctx, controlPlane, func(name string, holder hangarv1.HostnameHolder) (bool, error) {
		return holder.Router != asker.Router || !slices.Contains(kept, name), nil
	})
}

// ReleaseIfGone gives up the names of a control plane, once it and its Cluster have both gone.
func (r Registry) ReleaseIfGone(ctx context.Context, controlPlane types.NamespacedName) error {
	return r.release(ctx, controlPlane, func(_ string, holder hangarv1.HostnameHolder) (bool, error) {
		remains, err := r.remainsOf(ctx, holder)
		return remains == Remains{}, err
	})
}

func (r Registry) release(ctx context.Context, controlPlane types.NamespacedName, isDue func(name string, holder hangarv1.HostnameHolder) (bool, error)) error {
	claims, err := r.claimsOf(ctx, controlPlane)
	if err != nil {
		return err
	}
	for _, claim := range claims {
		var staying []hangarv1.HostnameHolder
		for _, holder := range claim.Holders {
			goes := false
			if keyOf(holder) == controlPlane {
				goes, err = isDue(claim.Name, holder)
			}
			if err != nil {
				return err
			}
			if !goes {
				staying = append(staying, holder)
			}
		}
		if err := r.write(ctx, &claim, staying); err != nil {
			return err
		}
	}
	return nil
}

// write gives a claim those holders, provided that it is still as it was read.
func (r Registry) write(ctx context.Context, claim *hangarv1.HostnameClaim, holders []hangarv1.HostnameHolder) error {
	if slices.Equal(holders, claim.Holders) {
		return nil
	}
	log.FromContext(ctx).Info("Changing who holds a name", "hostname", claim.Name, "holders", len(holders))
	changed := claim.DeepCopy()
	changed.Holders = holders
	var err error
	switch {
	case claim.UID == "":
		err = r.Host.Client.Create(ctx, changed)
	case len(holders) == 0:
		err = client.IgnoreNotFound(r.Host.Client.Delete(ctx, claim, client.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}))
	default:
		err = r.Host.Client.Patch(ctx, changed, client.MergeFromWithOptions(claim, client.MergeFromWithOptimisticLock{}))
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return plane.Retry(v1alpha2.ReasonRequestFailed, "HostnameClaim %s was changed meanwhile.", claim.Name)
	}
	return kube.WriteError(err, claim)
}
