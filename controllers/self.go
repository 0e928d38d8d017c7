package controllers

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/internal/datastore/managed"
	"github.com/hangar-capi/hangar/internal/doors"
	"github.com/hangar-capi/hangar/internal/kube"
)

// self is how the manager has been installed, whichever tool has rewritten its manifest. Outside a pod it is empty.
type self struct {
	pod corev1.Pod
	// deployment is nil if the pod has none.
	deployment *appsv1.Deployment
}

func readSelf(ctx context.Context, host kube.Host, options Options) (found self, err error) {
	key := client.ObjectKey{Namespace: options.OwnNamespace, Name: os.Getenv("POD_NAME")}
	if key.Name == "" {
		return found, nil
	}
	if err := host.Live.Get(ctx, key, &found.pod); err != nil {
		return found, fmt.Errorf("reading the manager's own pod: %w", err)
	}
	// A Deployment names its ReplicaSets after itself and the hash of their template.
	if replicaSet := metav1.GetControllerOf(&found.pod); replicaSet != nil {
		key.Name = strings.TrimSuffix(replicaSet.Name, "-"+found.pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
		found.deployment, err = kube.GetLive[appsv1.Deployment](ctx, host, key)
	}
	return found, err
}

// image is the one that the flag names, or else the pod's.
func (s self) image(options Options) managed.OwnImage {
	image := managed.OwnImage{Name: options.SidecarImage}
	for _, container := range s.pod.Spec.Containers {
		if container.Name == "manager" {
			image.Name = cmp.Or(image.Name, container.Image)
		}
	}
	for _, secret := range s.pod.Spec.ImagePullSecrets {
		image.PullSecrets = append(image.PullSecrets, client.ObjectKey{Namespace: s.pod.Namespace, Name: secret.Name})
	}
	return image
}

// waker is this manager's. Each shard has its own.
func (s self) waker(options Options) doors.Waker {
	waker := doors.Waker{Namespace: options.OwnNamespace, Name: options.leaseName() + "-waker", Image: s.image(options).Name, Like: s.pod.Spec}
	if s.deployment != nil {
		waker.Owners = []metav1.OwnerReference{{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment", Name: s.deployment.Name, UID: s.deployment.UID}}
	}
	return waker
}
