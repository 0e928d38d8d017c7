package kamaji

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Check refuses what the Kamaji engine cannot serve. It does no I/O.
func (e *Engine) Check(p *plane.Plane, record plane.Record) field.ErrorList {
	problems := slices.Concat(e.Hosting.Check(p.Identity), checkAnnotations(p), checkFields(p.Written))
	if p.Retain {
		problems = append(problems, cannotServe(field.NewPath("spec", "deletionPolicy")))
	}
	if p.Hosting != nil && p.Spec.Backup != nil {
		problems = append(problems, field.Forbidden(field.NewPath("spec", "backup"), "Hangar cannot back up a cluster that Kamaji runs in a hosting cluster"))
	}
	if !record.Served { // one that has served has shown that its addresses work
		problems = append(problems, checkAddresses(p)...)
	}
	return problems
}

// checkAnnotations refuses those that ask for what only the built-in engine does.
func checkAnnotations(p *plane.Plane) (problems field.ErrorList) {
	for name, value := range map[string]string{
		v1alpha2.RotateCAAnnotation: p.RotateCA, v1alpha2.RotateCertificatesAnnotation: p.RotateCertificates, v1alpha2.RotateKeysAnnotation: p.RotateKeys,
		v1alpha2.SleepAnnotation: p.Sleep, v1alpha2.WakeAnnotation: p.Wake,
	} {
		if value != "" {
			problems = append(problems, cannotServe(field.NewPath("metadata", "annotations").Key(name)))
		}
	}
	return problems
}

func cannotServe(path *field.Path) *field.Error {
	return field.Forbidden(path, "the Kamaji engine cannot serve it")
}

// checkAddresses refuses those that Kamaji would take, and then never serve at.
func checkAddresses(p *plane.Plane) (problems field.ErrorList) {
	network, path := p.Spec.Network, field.NewPath("spec", "network")
	if plane.IsName(network.ServiceAddress) {
		problems = append(problems, field.Invalid(path.Child("serviceAddress"), network.ServiceAddress,
			"must be an IP address, since Kamaji advertises it: put a name in spec.controlPlaneEndpoint.host"))
	}
	if network.Gateway != nil && p.Routed.Port != p.APIPort {
		problems = append(problems, field.Invalid(path.Child("gateway", "hostname"), network.Gateway.Hostname, fmt.Sprintf(
			"Kamaji sends workers to the API port, %d: end the hostname with that port, or set the Cluster's clusterNetwork.apiServerPort to %d", p.APIPort, p.Routed.Port)))
	}
	return problems
}
