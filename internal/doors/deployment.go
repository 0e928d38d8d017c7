package doors

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
	"github.com/hangar-capi/hangar/internal/waker"
)

const (
	// appLabel has the value app on the waker's objects.
	appLabel, app = "app.kubernetes.io/name", "hangar-waker"
	// caAnnotation replaces the pod when the certificates are.
	caAnnotation = "hangar.cluster.x-k8s.io/ca"

	filesDir = "/etc/waker"
	// The pairs in the waker's Secret. Its pod gets only its own.
	wakerPair, managerPair = "waker", "manager"
	renewBefore            = 90 * 24 * time.Hour
)

// A Waker says how to run the program. It is made when the first cluster needs it, beside the manager.
type Waker struct {
	Namespace, Name string
	Image           string
	// Like is the manager's own pod, whose placement and pull secrets it gets.
	Like corev1.PodSpec
	// Owners take it along when Hangar is uninstalled.
	Owners []metav1.OwnerReference
}

func (w Waker) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name, Labels: w.labels(), OwnerReferences: w.Owners}
}

func (w Waker) labels() map[string]string {
	return map[string]string{plane.OwnerLabel: w.Name, appLabel: app}
}

// IsOfAWaker says whether an object that has the owner label belongs to a waker, of any manager, and not to a control plane.
func IsOfAWaker(object metav1.Object) bool {
	labels := object.GetLabels()
	return labels[appLabel] == app && labels[plane.PodLabel] == ""
}

// Has says whether the object belongs to this waker.
func (w Waker) Has(object metav1.Object) bool {
	return object.GetNamespace() == w.Namespace && object.GetLabels()[plane.OwnerLabel] == w.Name
}

// apply keeps the waker's Secret and Deployment, and returns the manager's login at it.
func (w Waker) apply(ctx context.Context, host kube.Host) (pki.Credential, error) {
	files, err := kube.SyncCertificates(ctx, host, w.meta(), corev1.SecretTypeOpaque, "", func(current pki.Files) (pki.Files, error) {
		return renew(current, time.Now())
	})
	if err != nil {
		return pki.Credential{}, err
	}
	login := pki.Credential{CA: files[waker.CAFile], Client: files.Pair(managerPair)}
	_, err = kube.Apply(ctx, host, w.deployment(login))
	return login, err
}

// renew makes both ends' certificates with a CA of their own, whose key is not kept.
func renew(current pki.Files, now time.Time) (pki.Files, error) {
	_, managerErr := pki.Credential{CA: current[waker.CAFile], Client: current.Pair(managerPair)}.TLS()
	_, wakerErr := pki.Credential{CA: current[waker.CAFile], Client: current.Pair(wakerPair)}.TLS()
	if errors.Join(managerErr, wakerErr) == nil && current.Expiry().Sub(now) > renewBefore {
		return current, nil
	}
	ca, err := pki.NewAuthority(app, now)
	if err != nil {
		return nil, err
	}
	files, err := pki.Renew(nil, map[string]pki.Leaf{
		wakerPair:   {Issuer: ca, User: wakerPair, Hosts: []string{waker.ServerName}},
		managerPair: {Issuer: ca, User: managerPair},
	}, now)
	if err != nil {
		return nil, err
	}
	files[waker.CAFile] = ca.Bundle()
	return files, nil
}

func (w Waker) deployment(login pki.Credential) *appsv1.Deployment {
	const volume = "certificates"
	var items []corev1.KeyToPath
	for _, name := range []string{waker.CAFile, waker.CertFile, waker.KeyFile} {
		items = append(items, corev1.KeyToPath{Key: name, Path: name})
	}
	container := corev1.Container{
		Name: waker.Command, Image: w.Image, ImagePullPolicy: corev1.PullIfNotPresent,
		Command: []string{"/hangar"}, Args: []string{waker.Command, "--dir=" + filesDir},
		VolumeMounts:    []corev1.VolumeMount{{Name: volume, MountPath: filesDir, ReadOnly: true}},
		Resources:       podspec.Resources(corev1.ResourceRequirements{}, "10m", "32Mi"),
		SecurityContext: podspec.Confined(),
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(waker.ControlPort)}},
			PeriodSeconds: 2, TimeoutSeconds: 5,
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	container.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("512Mi")}
	pod := corev1.PodSpec{
		Containers:                   []corev1.Container{container},
		Volumes:                      []corev1.Volume{{Name: volume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: w.Name, Items: items}}}},
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false),
		ImagePullSecrets:             w.Like.ImagePullSecrets,
		NodeSelector:                 w.Like.NodeSelector,
		Tolerations:                  w.Like.Tolerations,
		PriorityClassName:            w.Like.PriorityClassName,
	}
	if affinity := w.Like.Affinity; affinity != nil {
		pod.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	return &appsv1.Deployment{ObjectMeta: w.meta(), Spec: appsv1.DeploymentSpec{
		Replicas:             new(int32(1)),
		RevisionHistoryLimit: new(int32(1)),
		Selector:             &metav1.LabelSelector{MatchLabels: w.labels()},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: w.labels(), Annotations: map[string]string{caAnnotation: kube.Digest(login.CA)}},
			Spec:       pod,
		},
	}}
}
