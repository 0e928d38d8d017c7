// Package workload renders a control plane's Deployment, its budget and the files that its pods mount. It does no I/O.
package workload

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/isolation"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/podspec"
)

const (
	// VersionAnnotation tells which version of Kubernetes a pod runs.
	VersionAnnotation = "hangar.cluster.x-k8s.io/version"
	// OverridesAnnotation tells which stores, beside the main one, a Deployment's template uses.
	OverridesAnnotation = "hangar.cluster.x-k8s.io/override-stores"
	// storesAnnotation lists the addresses at which a pod reaches its data.
	storesAnnotation = "hangar.cluster.x-k8s.io/stores"
	// inputsAnnotation replaces the pods when a file that they read only once changes.
	inputsAnnotation = "hangar.cluster.x-k8s.io/inputs"
	// MountedAnnotation does the same for the user's own Secrets and ConfigMaps.
	MountedAnnotation = "hangar.cluster.x-k8s.io/mounted"
	// rolledAfterAnnotation is the last spec.rollout.after that replaced the pods.
	rolledAfterAnnotation = "hangar.cluster.x-k8s.io/rolled-after"
	// templateAnnotation is a digest of the pod template without the image of the sidecar, which is Hangar's own.
	templateAnnotation = "hangar.cluster.x-k8s.io/template"
)

// Inputs are the results of earlier steps that the pods depend on. All are known before the first pod is made.
type Inputs struct {
	Exposure plane.Exposure
	// Replicas is the number that the package scale has decided on.
	Replicas int32
	Files    pki.Files
	Storage  datastore.Connection
	// Placement is where the data is.
	Placement plane.Placement
	// Issuers are the record's.
	Issuers []string
	// AreKeysRotated is true if a rotation of the keys was ever asked for.
	AreKeysRotated bool
	// HasNewTokenKey is true once such a rotation has made its keys.
	HasNewTokenKey bool
	// Mounted is a digest of what the pods take from the user's Secrets and ConfigMaps as they start. It is empty if they take nothing.
	Mounted string
	// OwnImage is the manager's image.
	OwnImage string
	// IsRolloutDue is true if spec.rollout.after has passed, and a pod is older than that.
	IsRolloutDue bool
}

// Deployment renders the control plane's pods. The current Deployment is blank if there is none.
func Deployment(p *plane.Plane, in Inputs, current *appsv1.Deployment) (*appsv1.Deployment, error) {
	if err := checkCompaction(p, in.Storage); err != nil {
		return nil, err
	}
	wanted, stage := p.Spec.Deployment, plane.StageServing
	if p.WaitsForAgents() {
		stage = plane.StageStarting
	}
	deployment := &appsv1.Deployment{ObjectMeta: p.Meta(p.Name), Spec: appsv1.DeploymentSpec{
		Replicas:             &in.Replicas,
		Selector:             &metav1.LabelSelector{MatchLabels: p.Selector()},
		RevisionHistoryLimit: new(int32(2)),
		// A program that dies on a bad flag looks ready for a moment. The old pods stay until the new ones have lasted.
		MinReadySeconds: 5,
		Strategy: *cmp.Or(wanted.Strategy, &appsv1.DeploymentStrategy{
			Type:          appsv1.RollingUpdateDeploymentStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("100%")), MaxUnavailable: new(intstr.FromInt32(0))},
		}),
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{
				Labels: kube.Merge(wanted.PodAdditionalMetadata.Labels, p.Labels(), isolation.PolicyLabels, map[string]string{plane.StageLabel: stage}),
				Annotations: kube.Merge(wanted.PodAdditionalMetadata.Annotations, map[string]string{
					VersionAnnotation: p.Version.Text, inputsAnnotation: restartDigest(p, in), storesAnnotation: storesText(in.Storage),
				}),
			},
			Spec: podSpec(p, in),
		},
	}}
	deployment.Labels, deployment.Annotations = kube.Merge(wanted.AdditionalMetadata.Labels, deployment.Labels), wanted.AdditionalMetadata.Annotations
	if stores := in.Placement.OverrideStores(); stores != "" {
		deployment.Annotations = kube.Merge(deployment.Annotations, map[string]string{OverridesAnnotation: stores})
	}
	if in.Mounted != "" {
		deployment.Spec.Template.Annotations[MountedAnnotation] = in.Mounted
	}
	if in.HasNewTokenKey {
		deployment.Spec.Template.Annotations[plane.TokenKeysAnnotation] = strings.Join(pki.TokenKeyIDs(in.Files[tokenPublicFile]), " ")
	}
	// The annotation stays when the field is removed or put off, or that would replace the pods too.
	rolledAfter := current.Spec.Template.Annotations[rolledAfterAnnotation]
	if in.IsRolloutDue {
		rolledAfter = p.RolloutAfter.UTC().Format(time.RFC3339)
	}
	if rolledAfter != "" {
		deployment.Spec.Template.Annotations[rolledAfterAnnotation] = rolledAfter
	}
	if !p.RunsTrustd() {
		return deployment, nil
	}
	return deployment, addTrustd(p, deployment, in.OwnImage, current)
}

func storesText(storage datastore.Connection) string {
	var addresses []string
	for _, address := range plane.SortEndpoints(storage.Addresses) {
		addresses = append(addresses, address.String())
	}
	return strings.Join(addresses, " ")
}

// StoresOf reads the addresses of the stores from a pod, or from its template.
func StoresOf(pod metav1.ObjectMeta) (addresses []plane.Endpoint) {
	for text := range strings.FieldsSeq(pod.Annotations[storesAnnotation]) {
		if address, err := plane.ParseEndpoint(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// addTrustd keeps the sidecar's image for as long as nothing else replaces the pods, so that a new image of Hangar alone restarts no tenant.
func addTrustd(p *plane.Plane, deployment *appsv1.Deployment, image string, current *appsv1.Deployment) error {
	rest, err := json.Marshal([]any{deployment.Spec.Template, trustd(p, "")})
	if err != nil {
		return fmt.Errorf("encoding the pod template: %w", err)
	}
	digest := kube.Digest(rest)
	deployment.Annotations = kube.Merge(deployment.Annotations, map[string]string{templateAnnotation: digest})
	// Pods that do not serve, or are being replaced anyway, lose nothing by the new image, and the old one may be their fault.
	isServing := current.Status.ReadyReplicas > 0 && current.Status.UpdatedReplicas == current.Status.Replicas
	for _, running := range current.Spec.Template.Spec.Containers {
		if running.Name == trustdContainer && current.Annotations[templateAnnotation] == digest && isServing {
			image = running.Image
		}
	}
	deployment.Spec.Template.Spec.Containers = append(deployment.Spec.Template.Spec.Containers, trustd(p, image))
	return nil
}

func podSpec(p *plane.Plane, in Inputs) corev1.PodSpec {
	wanted := p.Spec.Deployment
	pod := corev1.PodSpec{
		InitContainers:                usersInitContainers(p),
		Containers:                    []corev1.Container{controllerManager(p), scheduler(p)},
		Volumes:                       volumes(p, in),
		ServiceAccountName:            wanted.ServiceAccountName,
		ImagePullSecrets:              pullSecrets(p),
		PriorityClassName:             wanted.PriorityClassName,
		SecurityContext:               podSecurityContext(p),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(60)),
		NodeSelector:                  wanted.NodeSelector,
		Affinity:                      podspec.PreferApart(wanted.Affinity, p.Selector()),
		Tolerations:                   wanted.Tolerations,
		TopologySpreadConstraints:     podspec.Spread(wanted.TopologySpreadConstraints, p.Selector()),
	}
	if hasNodeProxy(p) {
		pod.InitContainers = append(pod.InitContainers, nodeProxySidecar(p, p.NodeProxyImage(in.OwnImage)))
	}
	if in.Storage.NeedsKine() {
		pod.InitContainers, pod.Volumes = append(pod.InitContainers, kineSidecar(p, in.Storage)), append(pod.Volumes, socketVolume(kineVolume))
	}
	if p.Spec.Addons.Konnectivity != nil {
		pod.InitContainers = append(pod.InitContainers, konnectivityServer(p))
	}
	server := apiServer(p, in)
	if len(wanted.ExtraContainers) == 0 {
		// As a native sidecar, it answers before the other programs start, and stops after them.
		server.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		pod.InitContainers = append(pod.InitContainers, server)
	} else {
		// It may need one of the user's containers in order to answer, so it cannot be waited for.
		pod.Containers = slices.Concat([]corev1.Container{server}, pod.Containers, usersContainers(p))
	}
	if p.WaitsForAgents() {
		pod.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: plane.AgentsGate}}
	}
	if wanted.RuntimeClassName != "" {
		pod.RuntimeClassName = &wanted.RuntimeClassName
	}
	return pod
}

// pullSecrets are the pods' own, and the node proxy's. Kubernetes takes each only once.
func pullSecrets(p *plane.Plane) (secrets []corev1.LocalObjectReference) {
	named := p.Spec.Deployment.ImagePullSecrets
	if hasNodeProxy(p) {
		named = slices.Concat(named, p.Spec.Addons.NodeProxy.ImagePullSecrets)
	}
	for _, secret := range named {
		if !slices.Contains(secrets, secret) {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

// Budget lets a drain take one pod at a time. A pod that is not ready never blocks one.
func Budget(p *plane.Plane) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: p.Meta(p.Name), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector:                   &metav1.LabelSelector{MatchLabels: p.Selector()},
		MaxUnavailable:             new(intstr.FromInt32(1)),
		UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
	}}
}
