package kube

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/plane"
)

// OwnerIndex finds cached pods by their owner label.
const OwnerIndex = "owner"

// OwnObjectsOnly keeps other people's Secrets and workloads out of the cache, so that memory does not grow with them.
func OwnObjectsOnly() (map[client.Object]cache.ByObject, error) {
	ours, err := labels.Parse(plane.OwnerLabel)
	if err != nil {
		return nil, fmt.Errorf("selecting on the owner label: %w", err)
	}
	return map[client.Object]cache.ByObject{
		&corev1.Secret{}:                {Label: ours},
		&corev1.Service{}:               {Label: ours},
		&corev1.PersistentVolumeClaim{}: {Label: ours},
		&corev1.PersistentVolume{}:      {Label: ours},
		&corev1.Pod{}:                   {Label: ours, Transform: keepPodStatus},
		&networkingv1.Ingress{}:         {Label: ours},
		&networkingv1.NetworkPolicy{}:   {Label: ours},
		&appsv1.Deployment{}:            {Label: ours},
		&appsv1.ControllerRevision{}:    {Label: ours},
		&appsv1.StatefulSet{}:           {Label: ours},
		&policyv1.PodDisruptionBudget{}: {Label: ours},
	}, nil
}

func keepPodStatus(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		pod.ManagedFields = nil
		pod.Spec = corev1.PodSpec{ReadinessGates: pod.Spec.ReadinessGates, NodeName: pod.Spec.NodeName}
	}
	return object, nil
}

// IndexPods adds OwnerIndex to a cache.
func IndexPods(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &corev1.Pod{}, OwnerIndex, func(pod client.Object) []string {
		return []string{pod.GetLabels()[plane.OwnerLabel]}
	})
}

// DropAnnotations is for kinds whose annotations are never read. kubectl keeps a copy of the whole object in one.
func DropAnnotations(object any) (any, error) {
	if typed, ok := object.(client.Object); ok {
		typed.SetManagedFields(nil)
		typed.SetAnnotations(nil)
	}
	return object, nil
}
