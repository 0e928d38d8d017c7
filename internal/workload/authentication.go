package workload

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has spec.authentication. An API server ignores a bad file when it reloads, and dies of it at its next start.
// So the file is checked here as the API server would check it.

const (
	// AuthenticationEntry is where the pods' Secret has the file.
	AuthenticationEntry = "authentication.yaml"
	authenticationFlag  = "authentication-config"
	// firstMinorWithIssuerEgress has the field egressSelectorType.
	firstMinorWithIssuerEgress = 34
)

// reservedNames keep whoever can choose a name or a group at an issuer from the rights that Kubernetes, kubeadm and Hangar have bound.
var reservedNames = []apiserverv1.UserValidationRule{
	{
		Expression: fmt.Sprintf("!%s.exists(start, user.username.startsWith(start)) && !(user.username in [%q, %q, %q])", reservedStarts, plane.KubeletClient, plane.Admin, plane.SuperAdmin),
		Message:    "the user's name is one that the cluster reserves",
	},
	{
		Expression: fmt.Sprintf("!user.groups.exists(name, %s.exists(start, name.startsWith(start)))", reservedStarts),
		Message:    "the name of one of the user's groups is one that the cluster reserves",
	},
}

// reservedStarts is a list in CEL.
const reservedStarts = "['system:', 'kubeadm:', '" + plane.NamePrefix + "']"

// HasAuthentication says whether the spec names an issuer.
func HasAuthentication(p *plane.Plane) bool { return len(p.Spec.Authentication.JWT) > 0 }

func authenticationFlags(*plane.Plane) args.Flags {
	return args.Flags{args.Also(authenticationFlag, pkiFile(AuthenticationEntry))}
}

// renderAuthentication is in v1beta1, which every supported version reads, and which has the fields of v1.
func renderAuthentication(from ingredients) ([]byte, error) {
	config := apiserverv1.AuthenticationConfiguration{TypeMeta: metav1.TypeMeta{APIVersion: "apiserver.config.k8s.io/v1beta1", Kind: "AuthenticationConfiguration"}}
	for _, issuer := range from.plane.Spec.Authentication.JWT {
		issuer.UserValidationRules = slices.Clone(issuer.UserValidationRules)
		for _, rule := range reservedNames {
			isRepeated := func(own apiserverv1.UserValidationRule) bool { return own.Expression == rule.Expression }
			if !slices.ContainsFunc(issuer.UserValidationRules, isRepeated) { // the API server refuses that
				issuer.UserValidationRules = append(issuer.UserValidationRules, rule)
			}
		}
		config.JWT = append(config.JWT, issuer)
	}
	return yaml.Marshal(config)
}

// CheckAuthentication refuses what an API server of that minor version, with those issuers of service accounts' tokens, could not start with.
func CheckAuthentication(p *plane.Plane, minor uint, tokenIssuers []string) field.ErrorList {
	if !HasAuthentication(p) {
		return nil
	}
	path := field.NewPath("spec", "authentication")
	if problems := checkSize(path.Child("jwt"), renderAuthentication, p); len(problems) > 0 {
		return problems
	}
	var config apiserver.AuthenticationConfiguration
	if err := apiserverv1.Convert_v1_AuthenticationConfiguration_To_apiserver_AuthenticationConfiguration(
		&apiserverv1.AuthenticationConfiguration{JWT: p.Spec.Authentication.JWT}, &config, nil); err != nil {
		return field.ErrorList{field.InternalError(path, err)}
	}
	compiler, err := newCompiler(minor)
	if err != nil {
		return field.ErrorList{field.InternalError(path, err)}
	}
	const why = "cannot be used beside spec.authentication.jwt"
	return slices.Concat(
		below(path, validation.ValidateAuthenticationConfiguration(compiler, &config, issuersInForce(p, tokenIssuers))),
		checkIssuerEgress(p, minor, path.Child("jwt")),
		args.Refuse(p.Spec.APIServer.ExtraArgs, apiServerArgsPath, "oidc-", why),
		args.Refuse(p.Spec.APIServer.ExtraArgs, apiServerArgsPath, authenticationFlag, why))
}

// checkIssuerEgress refuses a way to an issuer that the API server does not have.
func checkIssuerEgress(p *plane.Plane, minor uint, path *field.Path) (problems field.ErrorList) {
	for i, entry := range p.Spec.Authentication.JWT {
		way, at := string(entry.Issuer.EgressSelectorType), path.Index(i).Child("issuer", "egressSelectorType")
		switch {
		case way == "":
		case minor < firstMinorWithIssuerEgress:
			problems = append(problems, field.Forbidden(at, fmt.Sprintf("can be set once Kubernetes 1.%d runs", firstMinorWithIssuerEgress)))
		case p.Spec.Addons.Konnectivity == nil:
			problems = append(problems, field.Forbidden(at, "needs spec.addons.konnectivity"))
		case way == toURLs && !slices.Contains(tunnelledCalls(p), toURLs):
			problems = append(problems, field.Forbidden(at, "must be "+toCluster+" or unset, since this control plane calls URLs without the tunnel"))
		}
	}
	return problems
}

// TakesOthersTokens says whether the API server may accept a token that the cluster's own key has not signed.
func TakesOthersTokens(p *plane.Plane) bool {
	flags := []string{"oidc-issuer-url", "authentication-config", "authentication-token-webhook-config-file", "token-auth-file", "service-account-key-file"}
	return HasAuthentication(p) || slices.ContainsFunc(flags, func(flag string) bool { return args.Value(p.Spec.APIServer.ExtraArgs, flag) != "" })
}
