package plane

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

const (
	// recordFormat is the one that is written. Format 1 lacks Network, Encryption, Reached, Chosen, Issuers, TokenKey, KeyRotation, RoutedSince, NodeProxy, Sleep and Conversion, and is read as it is.
	recordFormat = 2
	// maxFormerEndpoints bounds the annotation and the certificate.
	maxFormerEndpoints = 8
)

// The Sources of an endpoint that Hangar did not allocate.
const (
	// SourceUser means that a person wrote it.
	SourceUser = "User"
	// SourceAdopted means that it came from the InfraCluster.
	SourceAdopted = "InfraCluster"
)

// An Encryption says whose configuration encrypts a cluster's Secrets.
type Encryption string

// The two.
const (
	HangarsEncryption Encryption = "Hangar"
	// OwnEncryption is the user's --encryption-provider-config.
	OwnEncryption Encryption = "Own"
)

// A Record holds the facts that must outlive a control plane's status, which a move or a restore loses.
// The packages lifecycle, infra, gate, hibernation and conversion each decide a part of it, and the control plane's controller alone writes it.
type Record struct {
	// Engine runs the control plane. It is empty only if there is no record.
	Engine v1alpha2.Engine `json:"engine,omitempty"`
	// Tenant names the engine's objects where the control plane's own name does not: the TenantControlPlane that was taken over,
	// or the built-in engine's objects in a hosting cluster.
	Tenant string `json:"tenant,omitempty"`
	// Remote is true if the pods run in a hosting cluster, and HostNamespace is the built-in engine's namespace there.
	Remote        bool   `json:"remote,omitempty"`
	HostNamespace string `json:"hostNamespace,omitempty"`

	// Endpoint is what was published.
	Endpoint Endpoint `json:"endpoint,omitzero"`
	// Source is SourceUser, or the part of the spec that the endpoint came from.
	Source string `json:"source,omitempty"`
	// Former endpoints stay in the certificate, for the workers that joined through them.
	Former []Endpoint `json:"former,omitempty"`

	// Moving lets a former endpoint be overwritten on the other objects. Once they have followed, one that reappears is the user's.
	Moving bool `json:"moving,omitempty"`
	// Advertised are the present and former values of advertiseAddress, which stay in the certificate likewise.
	Advertised []string `json:"advertised,omitempty"`
	// Reached identifies the control plane object and the endpoint that the manager has once had an answer from.
	Reached string `json:"reached,omitempty"`
	// RoutedSince is when workers were first sent to an Ingress or a Gateway. It is zero while they are sent to the Service's own address.
	RoutedSince time.Time       `json:"routedSince,omitzero"`
	NodeProxy   NodeProxyRecord `json:"nodeProxy,omitzero"`

	// Served means that workers may exist. From then on, no key and no storage is made anew.
	Served bool `json:"served,omitempty"`
	// SecondsToReady is how long after its creation the control plane first served.
	SecondsToReady int64 `json:"secondsToReady,omitempty"`
	// Ran is the newest Kubernetes version whose API server has started.
	Ran string `json:"ran,omitempty"`
	// CA is the pin of the cluster's CA, and Storage is the identifier of its data.
	CA      string `json:"ca,omitempty"`
	Storage string `json:"storage,omitempty"`
	// Stores may hold its data. A deletion goes by them, since the keys may have gone first.
	Stores []string `json:"dataStores,omitempty"`
	// Chosen is the store that spec.dataStoreSelector has picked, or that the data has since moved to.
	Chosen string `json:"chosenDataStore,omitempty"`
	// Restored is the digest of the URL in spec.restore, once that has been acted on.
	Restored string `json:"restored,omitempty"`
	// Talos identifies the bundle that Talos workers were last served with.
	Talos TalosRecord `json:"talos,omitzero"`
	// Network is the addressing that was last acted on. It is empty until then.
	Network Network `json:"network,omitzero"`
	// Encryption is that of the Deployment. It is empty until one has been seen.
	Encryption Encryption `json:"encryption,omitempty"`
	// Issuers are those of the service accounts' tokens, of which the first signs. It is empty while the default is the only one.
	Issuers []string `json:"issuers,omitempty"`
	// TokenKey is the id of the key that every pod signs tokens with. It is empty until that has been rotated.
	TokenKey string `json:"tokenKey,omitempty"`

	// Rotation is that of the CA, and KeyRotation that of the other keys.
	Rotation    Rotation    `json:"rotation,omitzero"`
	KeyRotation Rotation    `json:"keyRotation,omitzero"`
	Gate        GateRecord  `json:"gate,omitzero"`
	Sleep       SleepRecord `json:"sleep,omitzero"`

	Conversion ConversionRecord `json:"conversion,omitzero"`
}

// A SleepRecord says whether the cluster hibernates, and why. The package hibernation decides it.
type SleepRecord struct {
	// Cause is the reason for which it sleeps. It is empty while the cluster is awake.
	Cause v1alpha2.Reason `json:"cause,omitempty"`
	// Since is when it last fell asleep, or woke.
	Since time.Time `json:"since,omitzero"`
	// SpecDigest covers what it fell asleep with, and a change of which wakes it: the version, and the annotation rotate-certificates.
	SpecDigest string `json:"specDigest,omitempty"`
	// AskedToSleep is when the annotation asked for this sleep, or for one that has yet to begin. It is zero if it has not.
	AskedToSleep time.Time `json:"askedToSleep,omitzero"`
	// IsInterrupted is true if it was woken from a sleep that the spec still asks for, and that goes on after a quiet.
	IsInterrupted bool `json:"interrupted,omitempty"`
	// AskedToWake is when the annotation last asked for that. No scheduled sleep that began earlier goes on.
	AskedToWake time.Time `json:"askedToWake,omitzero"`
	// SleepValue and WakeValue are those of the two annotations that were last acted on.
	SleepValue string `json:"sleepValue,omitempty"`
	WakeValue  string `json:"wakeValue,omitempty"`
}

// IsAsleep says whether the pods are to be down.
func (r SleepRecord) IsAsleep() bool { return r.Cause != "" }

// IsByAnnotation says whether the annotation has asked for a sleep that has yet to end.
func (r SleepRecord) IsByAnnotation() bool { return !r.AskedToSleep.IsZero() }

// AwaitsQuiet says whether a sleep is asked for, and begins once no person has called for a while.
func (r SleepRecord) AwaitsQuiet() bool {
	return !r.IsAsleep() && (r.IsInterrupted || r.IsByAnnotation())
}

// A NodeProxyRecord says what the proxies on the workers may be using. It is empty without that add-on.
type NodeProxyRecord struct {
	// Address is empty until pods and agents are sent there. In a cluster that serves, that waits until the proxies work.
	Address string `json:"address,omitempty"`
	// Names and TunnelNames are the present ones, and the former ones until every proxy has been replaced.
	Names       []string `json:"names,omitempty"`
	TunnelNames []string `json:"tunnelNames,omitempty"`
	// Generation is the last of their DaemonSet that every proxy has had.
	Generation int64 `json:"generation,omitempty"`
}

// A TalosRecord holds the pin of the OS CA, and the public half of the workers' token.
type TalosRecord struct {
	CA      string `json:"ca"`
	TokenID string `json:"tokenID"`
}

// A GateRecord is the history of the remediation gate.
type GateRecord struct {
	// Since is when the maximum hold began to run.
	Since time.Time `json:"since,omitzero"`
	// Opened is never cleared. Forced says that the pods had not come by then.
	Opened time.Time `json:"opened,omitzero"`
	Forced bool      `json:"forced,omitempty"`
}

type storedRecord struct {
	Format int `json:"format"`
	Record
}

// HasData says whether a store has anything of the cluster's that could be lost.
func (r Record) HasData() bool { return r.Served || r.Restored != "" }

// ReadRecord reads the record from a control plane's annotations. Without one, it is empty.
func ReadRecord(annotations map[string]string) (Record, error) {
	text, ok := annotations[v1alpha2.RecordAnnotation]
	if !ok {
		return Record{}, nil
	}
	var stored storedRecord
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return Record{}, Stall(v1alpha2.ReasonUnreadableRecord, "The annotation %s is damaged (%v). Restore it from a backup.", v1alpha2.RecordAnnotation, err)
	}
	if stored.Format < 1 || stored.Format > recordFormat {
		return Record{}, Stall(v1alpha2.ReasonUnreadableRecord, "The annotation %s has format %d, and this Hangar reads up to format %d. Upgrade Hangar.",
			v1alpha2.RecordAnnotation, stored.Format, recordFormat)
	}
	return stored.Record, nil
}

// Encode gives the text of the annotation.
func (r Record) Encode() (string, error) {
	text, err := json.Marshal(storedRecord{Format: recordFormat, Record: r})
	if err != nil {
		return "", fmt.Errorf("encoding the record: %w", err)
	}
	return string(text), nil
}

// Published says whether the endpoint is, or once was, the published one.
func (r Record) Published(endpoint Endpoint) bool {
	return endpoint == r.Endpoint || slices.Contains(r.Former, endpoint)
}

// IsAllocated says whether Hangar chose the endpoint, which then follows the spec.
func (r Record) IsAllocated() bool { return r.Source != SourceUser && r.Source != SourceAdopted }

// MovedTo returns the record with another endpoint.
func (r Record) MovedTo(endpoint Endpoint, source string) Record {
	if r.Endpoint.IsSet() && r.Endpoint != endpoint {
		former := slices.DeleteFunc(slices.Clone(r.Former), func(e Endpoint) bool { return e == endpoint })
		former = append(former, r.Endpoint)
		r.Former, r.Moving = former[max(0, len(former)-maxFormerEndpoints):], true
	}
	r.Endpoint, r.Source = endpoint, source
	return r
}

// Advertising returns the record with that advertiseAddress in it, if there is one.
func (r Record) Advertising(address string) Record {
	r.Advertised = withLatest(r.Advertised, address)
	return r
}

// WithNamesOf returns the record with that proxy's names among its own.
func (r NodeProxyRecord) WithNamesOf(proxy NodeProxy) NodeProxyRecord {
	r.Names = withLatest(r.Names, proxy.Name)
	r.TunnelNames = withLatest(r.TunnelNames, proxy.TunnelName)
	return r
}

// withLatest adds a value that is new and not empty, and drops the oldest of too many.
func withLatest(values []string, latest string) []string {
	if latest == "" || slices.Contains(values, latest) {
		return values
	}
	return append(slices.Clone(values[max(0, len(values)-maxFormerEndpoints):]), latest)
}
