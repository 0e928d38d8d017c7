// Package accessrequest reconciles AccessRequests: it signs each one's key, and deletes the request when that has expired.
package accessrequest

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/controllers/announce"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
	"github.com/hangar-capi/hangar/internal/tenant"
)

// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=accessrequests,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups=hangar.cluster.x-k8s.io,resources=accessrequests/status,verbs=patch

const (
	// userPrefix keeps a person's name apart from every name that has rights in the cluster.
	userPrefix = plane.NamePrefix + "user:"
	// lookEvery is how often a request that waits for its control plane is looked at.
	lookEvery = 5 * time.Second
)

var groups = map[hangarv1.AccessRole]string{hangarv1.RoleViewer: tenant.AccessViewerGroup, hangarv1.RoleAdmin: tenant.AccessAdminGroup}

// Reconciler reconciles AccessRequests.
type Reconciler struct {
	Host    kube.Host
	Keyring keyring.Keyring
	Events  events.EventRecorder
	// IsShard says that a control plane which is not in the cache may be another manager's.
	IsShard bool
	Now     func() time.Time

	written kube.Writes
}

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(mgr manager.Manager, options controller.Options) error {
	return builder.ControllerManagedBy(mgr).Named("accessrequest").WithOptions(options).
		For(&hangarv1.AccessRequest{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(r)
}

// Reconcile makes one pass.
func (r *Reconciler) Reconcile(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
	request, err := kube.GetAfterOwnWrites[hangarv1.AccessRequest](ctx, r.Host, &r.written, key.NamespacedName)
	if request == nil {
		return reconcile.Result{}, err
	}
	left := expiryOf(request).Sub(r.Now())
	if left <= 0 {
		return reconcile.Result{}, kube.Delete(ctx, r.Host, request)
	}
	if isAnswered(request) {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	kcp, err := kube.GetCached[v1alpha2.KamajiControlPlane](ctx, r.Host, client.ObjectKey{Namespace: key.Namespace, Name: request.Spec.ControlPlaneName})
	if err != nil {
		return reconcile.Result{}, err
	}
	if kcp == nil && r.IsShard {
		return reconcile.Result{RequeueAfter: min(left, lookEvery)}, nil
	}

	granted, err := r.sign(ctx, request, kcp)
	verdict := plane.VerdictOr(err, plane.Succeed(v1alpha2.ReasonIssued, "The certificate is for %s%s, as %s.", userPrefix, request.Spec.User, request.Spec.Role))
	statusErr := r.report(ctx, request, status.OfAccessRequest(request, granted, verdict))
	if err := errors.Join(plane.Unexpected(verdict), statusErr); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: min(left, lookEvery)}, nil
}

// expiryOf counts from the request's creation, which is when its caller's rights were checked.
func expiryOf(request *hangarv1.AccessRequest) time.Time {
	return request.CreationTimestamp.Add(time.Duration(request.Spec.ExpirationSeconds) * time.Second)
}

// isAnswered says whether the request has its certificate, or has been refused. Either is final.
func isAnswered(request *hangarv1.AccessRequest) bool {
	return request.Status.Certificate != "" || meta.IsStatusConditionTrue(request.Status.Conditions, hangarv1.StalledCondition)
}

// sign gives the certificate, and what a kubeconfig needs beside it. The control plane is nil if there is none.
func (r *Reconciler) sign(ctx context.Context, request *hangarv1.AccessRequest, kcp *v1alpha2.KamajiControlPlane) (granted hangarv1.AccessRequestStatus, err error) {
	key, err := pki.ParsePublicKey([]byte(request.Spec.PublicKey))
	if err != nil {
		return granted, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.publicKey %v.", err)
	}
	id, record, err := servingCluster(request, kcp)
	// One that has to wait is checked at first sight too, since the policy may be put right meanwhile.
	hasWaited := meta.IsStatusConditionTrue(request.Status.Conditions, v1alpha2.ReconcilingCondition)
	if err == nil || !hasWaited {
		err = cmp.Or(checkAdmitted(ctx, r.Host, request), err)
	}
	if err != nil {
		return granted, err
	}
	authorities, err := r.Keyring.ReadAuthorities(ctx, id, record)
	if err != nil {
		return granted, err
	}
	leaf := pki.Leaf{Issuer: authorities.ClientSigner, User: userPrefix + request.Spec.User, Groups: []string{groups[request.Spec.Role]}}
	certificate, err := leaf.Certify(key, request.CreationTimestamp.Time, expiryOf(request))
	if err != nil {
		return granted, err
	}
	log.FromContext(ctx).Info("Signing a certificate", "controlPlane", id.Name, "user", request.Spec.User, "role", request.Spec.Role, "expiresAt", expiryOf(request))
	return hangarv1.AccessRequestStatus{
		Certificate:          string(certificate),
		ExpiresAt:            &metav1.Time{Time: expiryOf(request)},
		Server:               record.Endpoint.URL(),
		CertificateAuthority: string(authorities.CA.Bundle()),
	}, nil
}

// servingCluster fails unless the control plane is one whose CA Hangar signs with.
func servingCluster(request *hangarv1.AccessRequest, kcp *v1alpha2.KamajiControlPlane) (id plane.Identity, record plane.Record, err error) {
	if kcp == nil {
		return id, record, plane.Wait(v1alpha2.ReasonNoControlPlane, "This namespace has no KamajiControlPlane %s, which spec.controlPlaneName names.", request.Spec.ControlPlaneName)
	}
	record, err = plane.ReadRecord(kcp.Annotations)
	if err != nil {
		return id, record, err
	}
	id = plane.Identify(kcp, nil)
	id.Cluster = plane.ClusterName(kcp)
	switch {
	case record.Engine == v1alpha2.EngineKamaji:
		return id, record, plane.Stall(v1alpha2.ReasonInvalidSpec, "spec.controlPlaneName names a control plane that Kamaji runs, and Hangar signs no certificate for those.")
	case record.CA == "" || id.Cluster == "":
		return id, record, plane.Wait(v1alpha2.ReasonNotServed, "The cluster has to serve first.")
	default:
		return id, record, nil
	}
}

func (r *Reconciler) report(ctx context.Context, request *hangarv1.AccessRequest, now hangarv1.AccessRequestStatus) error {
	changed, err := kube.WriteStatus(ctx, r.Host, &r.written, request, func(changed *hangarv1.AccessRequest) { changed.Status = now })
	if changed != nil {
		announce.Changes(ctx, r.Events, changed, request.Status.Conditions, now.Conditions)
	}
	return err
}
