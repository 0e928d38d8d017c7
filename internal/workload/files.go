package workload

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"github.com/hangar-capi/hangar/internal/args"
	"github.com/hangar-capi/hangar/internal/atrest"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/nodeproxy"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

// The entries of the Secret that the pods mount. Where Kamaji has the same file, it has the same name.
const (
	caFile           = "ca.crt"
	caKeyFile        = "ca.key"
	signerFile       = "signer.crt" // the signer of kubelets' requests takes a file with one certificate
	frontProxyCAFile = "front-proxy-ca.crt"
	tokenPublicFile  = "sa.pub"
	tokenKeyFile     = "sa.key"
	encryptionFile   = "encryption.yaml"
	egressFile       = "egress-selector-configuration.yaml"

	servingPair       = "apiserver"
	kubeletClientPair = "apiserver-kubelet-client"
	frontProxyPair    = "front-proxy-client"
	metricsPair       = "metrics"
	nodeProxyPair     = "node-proxy"

	controllerManagerConf = "controller-manager.conf"
	schedulerConf         = "scheduler.conf"
	konnectivityConf      = "konnectivity-server.conf"
)

// largestFile bounds each one that the user's settings fill, since all share the MiB of one Secret.
const largestFile = 128 << 10

// FileInputs are the results of earlier steps that the files depend on.
type FileInputs struct {
	Exposure plane.Exposure
	Keys     keyring.Keys
	// AuditWebhook is its kubeconfig. It is nil if there is none that can be used.
	AuditWebhook []byte
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
}

// mayBeMounted says whether a pod may still need a file that the spec no longer has.
func (in FileInputs) mayBeMounted(name string) bool {
	return in.Pods == nil || !in.Pods.HaveRolledOut() || slices.Contains(in.Pods.Files, name)
}

// ingredients are what the files are made from.
type ingredients struct {
	FileInputs
	plane *plane.Plane
	// leaves are the certificates and keys that leafCertificates names.
	leaves pki.Files
}

// A podFile is one entry of the Secret that the pods mount. The API server and the controller manager find under pkiDir those that their flags name.
type podFile struct {
	name string
	// when, if set, says which control planes have it. So a new entry replaces only the pods that use it.
	when func(*plane.Plane) bool
	// content makes the file. It is nil for a certificate or a key that leafCertificates names. If it gives nothing, the file stays as it is.
	content func(ingredients) ([]byte, error)
	// volumes are the smaller ones that hold it too.
	volumes []string
	// apiServerFlags point the API server to it. The user's extraArgs are checked against them.
	apiServerFlags func(*plane.Plane) args.Flags
	// needsNoRestart is true if a change must not replace the pods: they read it again, or it changes only with another file.
	needsNoRestart bool
}

func (f podFile) isUsedBy(p *plane.Plane) bool { return f.when == nil || f.when(p) }

// podFiles is the table of the pods' files. A new file is one entry, at the end.
// The order goes into the pod template, so a change to it would replace the pods of every control plane.
var podFiles = []podFile{
	{name: caFile, content: fromKeys(func(k keyring.Keys) []byte { return k.CA.Bundle() }), volumes: []string{controllerManagerVolume, schedulerVolume}},
	{name: signerFile, content: fromKeys(func(k keyring.Keys) []byte { return k.ClientSigner.Signer().Cert })},
	{name: caKeyFile, content: fromKeys(func(k keyring.Keys) []byte { return k.ClientSigner.Signer().Key }), needsNoRestart: true},
	{name: frontProxyCAFile, content: fromKeys(func(k keyring.Keys) []byte { return k.FrontProxy.Bundle() })},
	{name: tokenPublicFile, content: fromKeys(func(k keyring.Keys) []byte { return k.TokenKey.Cert })},
	{name: tokenKeyFile, content: fromKeys(func(k keyring.Keys) []byte { return k.TokenKey.Key }), needsNoRestart: true},
	{name: encryptionFile, content: encryptionConfig},
	{name: kubeletClientPair + ".crt"},
	{name: kubeletClientPair + ".key", needsNoRestart: true},
	{name: frontProxyPair + ".crt", needsNoRestart: true},
	{name: frontProxyPair + ".key", needsNoRestart: true},
	{name: controllerManagerConf, content: localKubeconfig(controllerManagerConf), volumes: []string{controllerManagerVolume}},
	{name: schedulerConf, content: localKubeconfig(schedulerConf), volumes: []string{schedulerVolume}},
	{name: konnectivityConf, content: localKubeconfig(konnectivityConf), volumes: []string{konnectivityVolume}},
	{name: metricsPair + ".crt", volumes: []string{controllerManagerVolume, schedulerVolume}, needsNoRestart: true},
	{name: metricsPair + ".key", volumes: []string{controllerManagerVolume, schedulerVolume}, needsNoRestart: true},
	// The API server reloads its serving certificate, so an address that a load balancer adds later restarts nothing.
	{name: servingPair + ".crt", volumes: []string{konnectivityVolume}, needsNoRestart: true},
	{name: servingPair + ".key", volumes: []string{konnectivityVolume}, needsNoRestart: true},
	{name: egressFile, content: egressConfig, volumes: []string{egressVolume}, apiServerFlags: egressFlags, needsNoRestart: true},
	{name: AuthenticationEntry, when: HasAuthentication, content: renderAuthentication, apiServerFlags: authenticationFlags, needsNoRestart: true},
	{name: auditPolicyFile, when: hasAudit, content: auditPolicy, apiServerFlags: auditPolicyFlags},
	// This one is the user's own file, so it counts towards Inputs.Mounted.
	{name: AuditWebhookEntry, when: HasAuditWebhook, content: auditWebhook, apiServerFlags: auditWebhookFlags, needsNoRestart: true},
	{name: admissionFile, when: hasPodSecurity, content: admissionConfig, apiServerFlags: admissionFlags},
	{name: nodeProxyPair + ".crt", when: hasNodeProxy, volumes: []string{nodeProxyVolume}},
	{name: nodeProxyPair + ".key", when: hasNodeProxy, volumes: []string{nodeProxyVolume}, needsNoRestart: true},
}

func hasNodeProxy(p *plane.Plane) bool { return p.NodeProxy.IsOn() }

// podUsers are the programs that call the API server beside them, by their kubeconfigs.
var podUsers = map[string]string{
	controllerManagerConf: "system:kube-controller-manager",
	schedulerConf:         "system:kube-scheduler",
	konnectivityConf:      plane.KonnectivityAudience,
}

// Files renders the content of the Secret that the pods mount, and keeps each certificate in the current one that still fits.
func Files(p *plane.Plane, in FileInputs, current pki.Files, now time.Time) (pki.Files, error) {
	wanted := leafCertificates(p, in.Exposure, in.Keys)
	const sidecarsCertificate = nodeProxyPair + ".crt"
	if hasNodeProxy(p) || current[sidecarsCertificate] != nil && in.mayBeMounted(sidecarsCertificate) {
		wanted[nodeProxyPair] = pki.Leaf{Issuer: in.Keys.CA, User: nodeProxyPair, Hosts: []string{nodeproxy.SidecarName}}
	}
	leaves, err := pki.Renew(current, wanted, now)
	if err != nil {
		return nil, err
	}
	files := maps.Clone(leaves)
	for _, file := range podFiles {
		if file.content == nil {
			continue
		}
		if kept, exists := current[file.name]; exists && (file.isUsedBy(p) || in.mayBeMounted(file.name)) {
			files[file.name] = kept
		}
		if !file.isUsedBy(p) {
			continue
		}
		content, err := file.content(ingredients{FileInputs: in, plane: p, leaves: leaves})
		if err != nil {
			return nil, fmt.Errorf("rendering %s: %w", file.name, err)
		}
		if content != nil {
			files[file.name] = content
		}
	}
	return files, nil
}

// checkSize refuses the settings at that path if they make too large a file.
func checkSize(path *field.Path, content func(ingredients) ([]byte, error), p *plane.Plane) field.ErrorList {
	file, err := content(ingredients{plane: p})
	if err != nil {
		return field.ErrorList{field.InternalError(path, err)}
	}
	if len(file) > largestFile {
		return field.ErrorList{field.TooLong(path, field.OmitValueType{}, largestFile)}
	}
	return nil
}

// below moves the problems that Kubernetes has found in a file to where the spec has its content.
func below(path *field.Path, problems field.ErrorList) field.ErrorList {
	for _, problem := range problems {
		problem.Field = path.String() + "." + problem.Field
	}
	return problems
}

// leafCertificates are the pods' own certificates, by the name that their .crt and .key files start with.
func leafCertificates(p *plane.Plane, exposure plane.Exposure, keys keyring.Keys) map[string]pki.Leaf {
	leaves := map[string]pki.Leaf{
		servingPair:       {Issuer: keys.CA, User: "kube-apiserver", Hosts: ServingHosts(p, exposure)},
		kubeletClientPair: {Issuer: keys.CA, User: plane.KubeletClient},
		frontProxyPair:    {Issuer: keys.FrontProxy, User: frontProxyPair},
		metricsPair:       {Issuer: keys.CA, User: metricsPair, Hosts: []string{"kube-controller-manager", "kube-scheduler"}},
	}
	for name, user := range podUsers {
		leaves[name] = pki.Leaf{Issuer: keys.CA, User: user}
	}
	return leaves
}

// filesIn names the files of one of the smaller volumes, with its kubeconfig first.
func filesIn(p *plane.Plane, volume string) []string {
	var kubeconfigs, others []string
	for _, file := range podFiles {
		switch {
		case !slices.Contains(file.volumes, volume) || !file.isUsedBy(p):
		case podUsers[file.name] != "":
			kubeconfigs = append(kubeconfigs, file.name)
		default:
			others = append(others, file.name)
		}
	}
	return append(kubeconfigs, others...)
}

// pkiFilesFor names what a program finds under pkiDir: every certificate, and only the keys that its command line names.
func pkiFilesFor(p *plane.Plane, commandLine []string) (names []string) {
	for _, file := range podFiles {
		isPublic := strings.HasSuffix(file.name, ".crt") || file.name == tokenPublicFile
		isNamed := slices.ContainsFunc(commandLine, func(argument string) bool { return strings.Contains(argument, pkiFile(file.name)) })
		if file.isUsedBy(p) && (isPublic || isNamed) {
			names = append(names, file.name)
		}
	}
	return names
}

// fileFlags are the API server's flags that the table gives.
func fileFlags(p *plane.Plane) (flags args.Flags) {
	for _, file := range podFiles {
		if file.apiServerFlags != nil && file.isUsedBy(p) {
			flags = append(flags, file.apiServerFlags(p)...)
		}
	}
	return flags
}

// restartDigest covers what the programs read only as they start, and the names that the user asks of the serving certificate.
func restartDigest(p *plane.Plane, in Inputs) string {
	hosts := slices.Compact([]string{in.Exposure.API.Host, in.Exposure.Nodes.Host, in.Exposure.Tunnel.Host})
	parts := [][]byte{fmt.Appendf(nil, "%q", append(hosts, p.Spec.Network.CertSANs...))}
	for _, file := range podFiles {
		if file.isUsedBy(p) && !file.needsNoRestart {
			parts = append(parts, in.Files[file.name])
		}
	}
	credential := in.Storage.Credential()
	parts = append(parts, credential.CA, credential.Client.Cert)
	if in.Storage.NeedsKine() {
		parts = append(parts, in.Storage.Files[datastore.KineFile])
	}
	return kube.Digest(parts...)
}

func fromKeys(pick func(keyring.Keys) []byte) func(ingredients) ([]byte, error) {
	return func(from ingredients) ([]byte, error) { return pick(from.Keys), nil }
}

// localKubeconfig leads one of the podUsers to the API server in its own pod.
func localKubeconfig(name string) func(ingredients) ([]byte, error) {
	return func(from ingredients) ([]byte, error) {
		local := plane.Endpoint{Host: "127.0.0.1", Port: plane.APIServerPort}
		credential := pki.Credential{CA: from.Keys.CA.Bundle(), Client: from.leaves.Pair(name)}
		return credential.Kubeconfig(from.plane.Cluster, podUsers[name], local.URL())
	}
}

// ServingHosts are the names and addresses in the API server's certificate.
func ServingHosts(p *plane.Plane, exposure plane.Exposure) []string {
	service := p.ServiceEndpoint().Host
	return slices.Concat(
		[]string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + p.Network.Domain},
		[]string{"localhost", "127.0.0.1", "::1", p.Name, service, service + ".cluster.local"},
		plane.Strings(p.Network.APIAddresses()), exposure.Hosts, p.Spec.Network.CertSANs)
}

// encryptionConfig has Secrets encrypted at rest. It uses secretbox, which does not bind a value to its key in etcd, so the data can be moved.
func encryptionConfig(from ingredients) ([]byte, error) {
	box := &apiserverv1.SecretboxConfiguration{}
	for _, key := range from.Keys.Encryption {
		box.Keys = append(box.Keys, apiserverv1.Key{Name: atrest.KeyName(key), Secret: base64.StdEncoding.EncodeToString(key)})
	}
	return yaml.Marshal(apiserverv1.EncryptionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiserver.config.k8s.io/v1", Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{
			Resources: []string{"secrets"},
			Providers: []apiserverv1.ProviderConfiguration{{Secretbox: box}, {Identity: &apiserverv1.IdentityConfiguration{}}},
		}},
	})
}
