package workload

import (
	"cmp"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/plane"
)

// This file has spec.serviceAccounts. The issuers are the record's, of which the first signs.

const (
	issuerFlag = "service-account-issuer"
	keySetFlag = "service-account-jwks-uri"
)

// IssuersByFlags are those that the user names in extraArgs.
func IssuersByFlags(p *plane.Plane) []string {
	return args.Values(p.Spec.APIServer.ExtraArgs, issuerFlag)
}

// issuersInForce are those that the API server gets. The user's flags replace the record's.
func issuersInForce(p *plane.Plane, recorded []string) []string {
	if given := IssuersByFlags(p); len(given) > 0 {
		return given
	}
	return p.OrDefaultIssuer(recorded)
}

func issuerFlags(p *plane.Plane, issuers []string) (flags args.Flags) {
	for _, issuer := range p.OrDefaultIssuer(issuers) {
		flags = append(flags, args.Default(issuerFlag, args.Literal(issuer)))
	}
	return append(flags, args.Default(keySetFlag, args.Literal(keySetURL(p, issuers))))
}

// keySetURL is where a token's verifier is sent for the keys: under the issuer that signs.
func keySetURL(p *plane.Plane, issuers []string) string {
	signing := issuersInForce(p, issuers)[0]
	if !strings.HasPrefix(signing, "https://") { // the API server then serves no discovery document
		signing = p.DefaultIssuer()
	}
	return strings.TrimSuffix(signing, "/") + "/openid/v1/jwks"
}

// PublicKeySetURL is where the user publishes the token keys, for verifiers outside the cluster. It is empty if the API server alone serves them.
func PublicKeySetURL(p *plane.Plane, issuers []string) string {
	address := cmp.Or(args.Value(p.Spec.APIServer.ExtraArgs, keySetFlag), keySetURL(p, issuers))
	if strings.HasPrefix(address, plane.InternalIssuerPrefix) {
		return ""
	}
	return address
}

func checkIssuer(p *plane.Plane) field.ErrorList {
	issuer := p.Spec.ServiceAccounts.Issuer
	if issuer == "" {
		return nil
	}
	problems := args.Refuse(p.Spec.APIServer.ExtraArgs, apiServerArgsPath, issuerFlag, "cannot be used beside spec.serviceAccounts.issuer")
	parsed, err := url.Parse(issuer)
	isURL := err == nil && strings.HasPrefix(issuer, "https://") && parsed.Hostname() != ""
	if !isURL || parsed.User != nil || strings.ContainsAny(issuer, "?#, ") {
		problems = append(problems, field.Invalid(field.NewPath("spec", "serviceAccounts", "issuer"), issuer, "must be https://, a host and perhaps a path, and nothing else"))
	}
	return problems
}
