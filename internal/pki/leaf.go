package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/cert"
)

// A Leaf describes a certificate that an authority issues.
type Leaf struct {
	Issuer Authority
	// User is the common name, and Groups are the organizations.
	User   string
	Groups []string
	// Hosts are the names and IP addresses that it serves. With none, it is a client certificate.
	Hosts []string
	// AlsoClient lets a serving certificate authenticate its holder too.
	AlsoClient bool
}

// Issue makes a new key and certificate.
func (l Leaf) Issue(now time.Time) (Pair, error) { return sign(l.template(now), &l.Issuer) }

// IssueFor is Issue for a certificate that lasts only so long.
func (l Leaf) IssueFor(life time.Duration, now time.Time) (Pair, error) {
	template := l.template(now)
	template.NotAfter = now.Add(life)
	return sign(template, &l.Issuer)
}

func (l Leaf) template(now time.Time) *x509.Certificate {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: l.User, Organization: l.Groups},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           l.usages(),
		BasicConstraintsValid: true,
	}
	for _, host := range sets.List(l.hosts()) {
		if ip, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

func (l Leaf) usages() []x509.ExtKeyUsage {
	switch {
	case len(l.Hosts) == 0:
		return []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	case l.AlsoClient:
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	default:
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
}

// hosts spells each address the way that a parsed certificate does.
func (l Leaf) hosts() sets.Set[string] {
	hosts := sets.New[string]()
	for _, host := range l.Hosts {
		if ip, err := netip.ParseAddr(host); err == nil {
			host = ip.Unmap().WithZone("").String()
		}
		hosts.Insert(host)
	}
	return hosts
}

// inspect says whether a pair is what the leaf describes, and if so whether two thirds of its life are over.
func (l Leaf) inspect(pair Pair, now time.Time) (fits, due bool) {
	certificates, _, err := parse(pair)
	if err != nil {
		return false, false
	}
	have := certificates[0]
	hosts := sets.New(have.DNSNames...)
	for _, ip := range have.IPAddresses {
		hosts.Insert(ip.String())
	}
	fits = have.Subject.CommonName == l.User &&
		sets.New(have.Subject.Organization...).Equal(sets.New(l.Groups...)) &&
		slices.Equal(have.ExtKeyUsage, l.usages()) &&
		hosts.Equal(l.hosts()) &&
		have.CheckSignatureFrom(l.Issuer.Trusted[0]) == nil
	return fits, fits && isDue(have, now)
}

func isDue(certificate *x509.Certificate, now time.Time) bool {
	life := certificate.NotAfter.Sub(certificate.NotBefore)
	return !now.Before(certificate.NotBefore.Add(life / 3 * 2))
}

// Files are the entries of a Secret. The pair named x is in x.crt and x.key.
type Files map[string][]byte

// Pair returns the pair of that name.
func (f Files) Pair(name string) Pair { return Pair{Cert: f[name+".crt"], Key: f[name+".key"]} }

// SetPair stores a pair under that name.
func (f Files) SetPair(name string, pair Pair) { f[name+".crt"], f[name+".key"] = pair.Cert, pair.Key }

// DeletePair removes the pair of that name.
func (f Files) DeletePair(name string) {
	delete(f, name+".crt")
	delete(f, name+".key")
}

// Renew returns a pair for each leaf, and keeps each of the current ones that still fits.
// When one is due, all are renewed, so that their holder restarts once and is left with none that is about to expire.
func Renew(current Files, leaves map[string]Leaf, now time.Time) (Files, error) {
	files := Files{}
	for name, leaf := range leaves {
		fits, due := leaf.inspect(current.Pair(name), now)
		if due {
			return Renew(nil, leaves, now)
		}
		pair := current.Pair(name)
		if !fits {
			var err error
			pair, err = leaf.Issue(now)
			if err != nil {
				return nil, err
			}
		}
		files.SetPair(name, pair)
	}
	return files, nil
}

// Expiry is when the first certificate in the files expires.
func (f Files) Expiry() (first time.Time) {
	for name, content := range f {
		if chain, err := cert.ParseCertsPEM(content); strings.HasSuffix(name, ".crt") && err == nil && (first.IsZero() || chain[0].NotAfter.Before(first)) {
			first = chain[0].NotAfter
		}
	}
	return first
}
