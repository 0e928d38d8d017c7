package workload

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	podsecurityv1 "k8s.io/pod-security-admission/admission/api/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has spec.podSecurity.

const (
	admissionFile     = "admission.yaml"
	admissionFlag     = "admission-control-config-file"
	podSecurityPlugin = "PodSecurity"
)

func hasPodSecurity(p *plane.Plane) bool { return p.Spec.PodSecurity != nil }

func admissionFlags(*plane.Plane) args.Flags {
	return args.Flags{args.Also(admissionFlag, pkiFile(admissionFile))}
}

// admissionConfig exempts kube-system, since kube-proxy, the tunnel's agents and most CNIs meet no level but privileged.
func admissionConfig(from ingredients) ([]byte, error) {
	wanted := from.plane.Spec.PodSecurity
	orPrivileged := func(level v1alpha2.PodSecurityLevel) string { return cmp.Or(string(level), "privileged") }
	config, err := json.Marshal(podsecurityv1.PodSecurityConfiguration{
		TypeMeta:   metav1.TypeMeta{APIVersion: podsecurityv1.SchemeGroupVersion.String(), Kind: "PodSecurityConfiguration"},
		Defaults:   podsecurityv1.PodSecurityDefaults{Enforce: orPrivileged(wanted.Enforce), Warn: orPrivileged(wanted.Warn), Audit: orPrivileged(wanted.Audit)},
		Exemptions: podsecurityv1.PodSecurityExemptions{Namespaces: sets.List(sets.New(wanted.ExemptNamespaces...).Insert(metav1.NamespaceSystem))},
	})
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(apiserverv1.AdmissionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiserver.config.k8s.io/v1", Kind: "AdmissionConfiguration"},
		Plugins:  []apiserverv1.AdmissionPluginConfiguration{{Name: podSecurityPlugin, Configuration: &runtime.Unknown{Raw: config}}},
	})
}

func checkPodSecurity(p *plane.Plane) (problems field.ErrorList) {
	if !hasPodSecurity(p) {
		return nil
	}
	path, extra := field.NewPath("spec", "podSecurity"), p.Spec.APIServer.ExtraArgs
	for i, name := range p.Spec.PodSecurity.ExemptNamespaces {
		if faults := validation.IsDNS1123Label(name); len(faults) > 0 {
			problems = append(problems, field.Invalid(path.Child("exemptNamespaces").Index(i), name, "must be the name of a namespace: "+strings.Join(faults, "; ")))
		}
	}
	if args.Lists(extra, "disable-admission-plugins", podSecurityPlugin) {
		problems = append(problems, field.Forbidden(path, "has no effect while --disable-admission-plugins lists "+podSecurityPlugin))
	}
	return slices.Concat(problems, args.Refuse(extra, apiServerArgsPath, admissionFlag, "cannot be used beside spec.podSecurity"))
}
