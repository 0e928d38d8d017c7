package tenant

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

// concurrentRequests is how many objects are looked after at a time.
const concurrentRequests = 8

// Contents are the objects that Hangar keeps in a tenant.
type Contents struct {
	Wanted []client.Object
	// DNSService is wanted too, unless it is nil. It stands apart since it is written in step with CoreDNS's Deployment.
	DNSService *corev1.Service
	// Unwanted are those of add-ons that are off. They are removed if Hangar made them.
	Unwanted []client.Object
	// HoldsPods keeps the pod templates of the add-ons that run as they are, unless the user has changed what they are made from.
	HoldsPods bool
	// ReadyFor is how long the oldest of the API's pods has been ready.
	ReadyFor time.Duration
}

// Check refuses add-on settings that cannot work.
func Check(p *plane.Plane) field.ErrorList {
	_, problems := kubeletConfig(p)
	return slices.Concat(problems, checkKubeProxy(p), checkAgent(p), checkCoreDNS(p))
}

// Inputs are the results of earlier steps that a tenant's objects depend on.
type Inputs struct {
	Exposure plane.Exposure
	// CA is the bundle that workers are to trust.
	CA []byte
	// TalosToken is empty unless Talos workers are served. FormerTalosTokenID is the id of the token that was last written.
	TalosToken, FormerTalosTokenID string
	// TokenKey is the record's.
	TokenKey string
	// IsUpgrading leaves out the add-ons and the workers' configuration. They follow an upgrade, and never lead it.
	IsUpgrading bool
	// Quota is unmet while the cluster is to take no new objects, and Unknown if that is not known.
	Quota     plane.Verdict
	NodeProxy NodeProxyInputs
	// MayHibernate is true if people's requests have to be counted.
	MayHibernate bool
}

// Render gives everything but the backends of the kubernetes Service.
func Render(p *plane.Plane, in Inputs) (Contents, error) {
	info, versioned, err := joinConfigs(p, in.Exposure.Nodes, in.CA)
	if err != nil {
		return Contents{}, err
	}
	proxy, err := kubeProxy(p, in.Exposure.Nodes)
	if err != nil {
		return Contents{}, err
	}
	contents := Contents{Wanted: []client.Object{info}}
	if !in.IsUpgrading {
		contents.add(true, versioned)
	}
	contents.add(true, joinRights())
	contents.add(true, accessRights())
	contents.add(in.MayHibernate, backgroundSchema(p.Spec.Hibernation.IgnoredUsers))
	if !in.IsUpgrading {
		contents.add(p.Spec.Addons.KubeProxy != nil, proxy)
		contents.addCoreDNS(p)
		if err := contents.addNodeProxy(p, in.NodeProxy); err != nil {
			return Contents{}, err
		}
	}
	if !in.IsUpgrading && !in.NodeProxy.IsAwaited {
		contents.addAgent(p, in.Exposure.Tunnel, in.NodeProxy.Generation)
	}
	if in.Quota.State != plane.Unknown {
		contents.add(in.Quota.IsUnmet(), quotaPolicy(in.Quota.Reason == v1alpha2.ReasonWritesRefused))
	}
	contents.addTalos(in.FormerTalosTokenID, in.TalosToken)
	contents.noteTokenKey(in.TokenKey)
	err = contents.noteAsked(p, in)
	return contents, err
}

func (c *Contents) add(wanted bool, objects []client.Object) {
	if wanted {
		c.Wanted = append(c.Wanted, objects...)
	} else {
		c.Unwanted = append(c.Unwanted, objects...)
	}
}

// Sync makes the tenant hold the contents. An object that fails keeps no other from being written.
// It reports true if it has left one for a later pass.
func (c *Client) Sync(ctx context.Context, contents Contents) (isDeferred bool, err error) {
	h, err := c.Host()
	if err != nil {
		return false, err
	}
	objects := slices.Concat(contents.Wanted, contents.Unwanted)
	failures, deferred := make([]error, len(objects)), make([]bool, len(objects))
	var group errgroup.Group
	group.SetLimit(concurrentRequests)
	for i, object := range objects {
		group.Go(func() error {
			deployment, isDeployment := object.(*appsv1.Deployment)
			switch {
			case i >= len(contents.Wanted):
				failures[i] = kube.Prune(ctx, h, object)
			case isDeployment && deployment.Name == coreDNSName:
				deferred[i], failures[i] = contents.writeDNS(ctx, h, deployment)
			default:
				failures[i] = contents.write(ctx, h, object)
			}
			return failures[i]
		})
	}
	if group.Wait() == nil {
		return slices.Contains(deferred, true), nil
	}
	// The first in the list, not the first in time, so that the condition's message holds still.
	return false, plane.Retry(v1alpha2.ReasonTenantWriteFailed, "In the cluster: %v", cmp.Or(failures...))
}

// write makes one object as wanted.
func (c *Contents) write(ctx context.Context, h kube.Host, wanted client.Object) error {
	current, err := kube.GetLiveLike(ctx, h, wanted)
	if err != nil {
		return err
	}
	return c.writeOver(ctx, h, current, wanted)
}

// writeOver is write for an object that has been read.
func (c *Contents) writeOver(ctx context.Context, h kube.Host, current, wanted client.Object) error {
	if isKamajisWorkload(current) {
		if err := inherit(ctx, h, current); err != nil {
			return err
		}
	}
	if c.HoldsPods {
		wanted = keepTemplate(wanted, current)
	}
	_, err := kube.ApplyOver(ctx, h, current, wanted)
	return err
}

// named is the metadata of an object in a tenant. The label's value is the same in all, so that it survives a restore under another name.
func named(namespace, name string, labels ...map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: kube.Merge(append(labels, map[string]string{plane.OwnerLabel: "control-plane"})...)}
}

// isHangars says whether Hangar has written that object.
func isHangars(object client.Object) bool { return object.GetLabels()[plane.OwnerLabel] != "" }
