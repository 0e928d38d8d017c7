package waker

import (
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/hangar-capi/hangar/internal/plane"
)

// clusterAPIAgent is in the user agent of Cluster API's controllers. Their certificate is the one that people have too.
const clusterAPIAgent = " cluster.x-k8s.io/"

var (
	// probePaths are those that load balancers and monitors ask for.
	probePaths = []string{"", "healthz", "livez", "readyz", "metrics"}
	// programGroups go on calling a cluster that sleeps.
	programGroups = []string{"system:nodes", plane.MonitoringGroup}
	// tokenAlgorithms are those that Kubernetes signs with.
	tokenAlgorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}
)

// callers tells people from programs and strangers. It grants nothing: a mistake costs a wake, and the API server checks each request itself.
type callers struct {
	clientCA       *x509.CertPool
	tokenKeys      []any
	hasOtherTokens bool
	ignoredUsers   []string
}

func callersOf(s Settings) (callers, error) {
	clientCA, caErr := cert.NewPoolFromBytes(s.ClientCA)
	tokenKeys, keysErr := keyutil.ParsePublicKeysPEM(s.TokenKeys)
	return callers{clientCA: clientCA, tokenKeys: tokenKeys, hasOtherTokens: s.HasOtherTokens, ignoredUsers: s.IgnoredUsers}, errors.Join(caErr, keysErr)
}

// isPerson says whether a request is worth a wake.
func (c callers) isPerson(request *http.Request, now time.Time) bool {
	firstSegment, _, _ := strings.Cut(strings.TrimPrefix(request.URL.Path, "/"), "/")
	if slices.Contains(probePaths, firstSegment) || strings.Contains(request.UserAgent(), clusterAPIAgent) {
		return false
	}
	if leaf, isValid := c.verifiedCertificate(request.TLS.PeerCertificates, now); isValid {
		isProgram := slices.ContainsFunc(leaf.Subject.Organization, func(group string) bool { return slices.Contains(programGroups, group) })
		return !isProgram && !slices.Contains(c.ignoredUsers, leaf.Subject.CommonName)
	}
	scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	return strings.EqualFold(scheme, "Bearer") && token != "" && c.isPersonsToken(token, now)
}

func (c callers) verifiedCertificate(chain []*x509.Certificate, now time.Time) (leaf *x509.Certificate, isValid bool) {
	if len(chain) == 0 {
		return nil, false
	}
	options := x509.VerifyOptions{Roots: c.clientCA, Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return chain[0], err == nil
}

// tokenClaims are those of a service account's token.
type tokenClaims struct {
	jwt.Claims
	Kubernetes struct {
		// Pod is set in the token that a pod has mounted.
		Pod *struct{} `json:"pod"`
	} `json:"kubernetes.io"`
}

func (c callers) isPersonsToken(token string, now time.Time) bool {
	signed, err := jwt.ParseSigned(token, tokenAlgorithms)
	if err != nil {
		return c.hasOtherTokens
	}
	var claims tokenClaims
	if isOwn := slices.ContainsFunc(c.tokenKeys, func(key any) bool { return signed.Claims(key, &claims) == nil }); !isOwn {
		return c.hasOtherTokens
	}
	isCurrent := claims.Validate(jwt.Expected{Time: now}) == nil
	return isCurrent && claims.Kubernetes.Pod == nil && !slices.Contains(c.ignoredUsers, claims.Subject)
}
