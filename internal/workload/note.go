package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/rollout"
)

// asked holds every setting of the user's that shapes the pods, and nothing that Hangar chooses.
// Its JSON must stay the same from release to release, or an upgrade would pass for an edit of every spec, and not be paced.
// So a new field is left out while it is empty.
type asked struct {
	Version              string                       `json:"version"`
	Cluster              string                       `json:"cluster"`
	Registry             string                       `json:"registry"`
	Services             string                       `json:"services"`
	Pods                 string                       `json:"pods"`
	Domain               string                       `json:"domain"`
	Addresses            []string                     `json:"addresses"`
	AddressTypes         []string                     `json:"addressTypes"`
	AdmissionControllers []string                     `json:"admissionControllers"`
	Components           []v1alpha2.Component         `json:"components"`
	Kine                 v1alpha2.Kine                `json:"kine"`
	Tunnel               *v1alpha2.KonnectivityServer `json:"tunnel"`
	Trustd               *v1alpha2.Talos              `json:"trustd"`
	Deployment           v1alpha2.Deployment          `json:"deployment"`
	Placement            plane.Placement              `json:"placement"`
	// Authorities change with each stage of a CA rotation.
	Authorities        string `json:"authorities"`
	RotateCertificates string `json:"rotateCertificates"`
	RolledAfter        string `json:"rolledAfter"`

	HasAuthentication bool                  `json:"hasAuthentication,omitempty"`
	Audit             *v1alpha2.Audit       `json:"audit,omitempty"`
	PodSecurity       *v1alpha2.PodSecurity `json:"podSecurity,omitempty"`
	// Issuers leave out those that the user's flags give.
	Issuers []string `json:"issuers,omitempty"`
	// Keys change with each stage of their rotation.
	Keys      string              `json:"keys,omitempty"`
	NodeProxy *v1alpha2.NodeProxy `json:"nodeProxy,omitempty"`
}

func askedOf(p *plane.Plane, in Inputs, wanted *appsv1.Deployment) asked {
	spec := p.Spec
	settings := asked{
		Version: p.Version.Text, Cluster: p.Cluster, Registry: spec.Registry,
		Services: p.Network.Services.String(), Pods: p.Network.Pods.String(), Domain: p.Network.Domain,
		Addresses:            append([]string{in.Exposure.API.String(), in.Exposure.Nodes.Host, in.Exposure.Tunnel.Host}, spec.Network.CertSANs...),
		AddressTypes:         spec.Kubelet.PreferredAddressTypes,
		AdmissionControllers: spec.AdmissionControllers,
		Components:           []v1alpha2.Component{spec.APIServer, spec.ControllerManager, spec.Scheduler},
		Kine:                 spec.Kine,
		Deployment:           spec.Deployment,
		Placement:            plane.Placement{Store: in.Placement.Store, Schema: in.Placement.Schema, User: in.Placement.User, Overrides: in.Placement.Overrides},
		Authorities:          kube.Digest(in.Files[caFile], in.Files[signerFile]),
		RotateCertificates:   p.RotateCertificates,
		RolledAfter:          wanted.Spec.Template.Annotations[rolledAfterAnnotation],
		HasAuthentication:    HasAuthentication(p),
		Audit:                spec.Audit,
		PodSecurity:          spec.PodSecurity,
	}
	if len(IssuersByFlags(p)) == 0 {
		settings.Issuers = in.Issuers
	}
	if in.AreKeysRotated {
		settings.Keys = kube.Digest(in.Files[frontProxyCAFile], in.Files[tokenPublicFile])
	}
	// These do not reach the pods.
	settings.Deployment.Strategy = nil
	settings.Deployment.AdditionalMetadata = v1alpha2.Metadata{}
	settings.Deployment.ExternalClusterReference = nil
	if tunnel := spec.Addons.Konnectivity; tunnel != nil {
		settings.Tunnel = tunnel.Server.DeepCopy()
		settings.Tunnel.Port = 0
	}
	if proxy := spec.Addons.NodeProxy; proxy != nil {
		settings.NodeProxy = &v1alpha2.NodeProxy{Image: proxy.Image, ImagePullSecrets: proxy.ImagePullSecrets, MaxConnections: proxy.MaxConnections, Resources: proxy.Resources}
	}
	if p.RunsTrustd() {
		settings.Trustd = spec.Addons.Talos
	}
	return settings
}

// Notes describes the template that runs, and the one that is wanted.
func Notes(p *plane.Plane, in Inputs, current, wanted *appsv1.Deployment) (running, next rollout.Note, err error) {
	settings, settingsErr := json.Marshal(askedOf(p, in, wanted))
	template, templateErr := json.Marshal(wanted.Spec.Template)
	if err := errors.Join(settingsErr, templateErr); err != nil {
		return running, next, fmt.Errorf("encoding the pods' settings: %w", err)
	}
	next = rollout.Note{Asked: kube.Digest(settings), Template: kube.Digest(template), Inputs: inputsOf(wanted, in), Mounted: in.Mounted, Expiry: startupExpiry(in)}
	running, hasNote := rollout.NoteOf(current)
	if !hasNote {
		running = presumedNote(p, in, current, next)
	}
	return running, next, nil
}

// presumedNote describes a Deployment that has no note. It is taken to have what the user asks now, so that whatever
// differs in it waits for a turn, unless the user has plainly asked for something else.
func presumedNote(p *plane.Plane, in Inputs, current *appsv1.Deployment, next rollout.Note) rollout.Note {
	const otherSettings = "unknown"
	// A Deployment that was stopped for a migration may name the former store.
	startsAgain := current.Spec.Replicas != nil && *current.Spec.Replicas == 0 && in.Replicas > 0
	hasOtherVersion := current.Spec.Template.Annotations[VersionAnnotation] != p.Version.Text
	note := rollout.Note{Asked: next.Asked, Inputs: inputsOf(current, in), Expiry: next.Expiry}
	if startsAgain || hasOtherVersion || in.IsRolloutDue {
		note.Asked = otherSettings
	}
	return note
}

// inputsOf covers the files that a Deployment's pods read as they start, and the addresses of their stores.
func inputsOf(deployment *appsv1.Deployment, in Inputs) string {
	return kube.Digest([]byte(deployment.Spec.Template.Annotations[inputsAnnotation]), fmt.Append(nil, in.Storage.Endpoints, in.Storage.Overrides))
}

// startupExpiry is when the first of the certificates that new pods would start with ends. It leaves out the CAs, which no rollout renews.
func startupExpiry(in Inputs) time.Time {
	leaves := pki.Files{}
	leaves.SetPair(kubeletClientPair, in.Files.Pair(kubeletClientPair))
	leaves.SetPair(datastore.ClientPair, in.Storage.Credential().Client)
	return leaves.Expiry()
}

// KeepTemplate gives the wanted Deployment the current one's pod template, and the annotations that describe it.
func KeepTemplate(wanted, current *appsv1.Deployment) {
	wanted.Spec.Template = current.Spec.Template
	wanted.Annotations = kube.Merge(wanted.Annotations)
	for _, name := range []string{OverridesAnnotation, templateAnnotation} {
		delete(wanted.Annotations, name)
		if value, ok := current.Annotations[name]; ok {
			wanted.Annotations[name] = value
		}
	}
}
