package workload_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/test/planetest"
	"github.com/hangar-capi/hangar/internal/workload"
)

func jwt(issuer, rest string) string {
	return fmt.Sprintf("authentication: {jwt: [{issuer: {url: 'https://a.example', audiences: [a], %s}, claimMappings: {username: {claim: sub, prefix: ''}}, %s}]}\n", issuer, rest)
}

func TestWhatWouldKillTheNextStartIsRefusedByItsField(t *testing.T) {
	const entry, tunnel = "spec.authentication.jwt[0]", "addons: {konnectivity: {}}\n"
	const expression = entry + ".claimValidationRules[0].expression"
	rule := func(text string) string {
		return jwt("", fmt.Sprintf("claimValidationRules: [{expression: %q}]", text))
	}
	sorted, first := rule("[2, 1].sort()[0] == 1"), rule("claims.sub.split('@').first().value() == 'a'")
	for spec, field := range map[string]string{
		jwt("", ""):                                      "",
		jwt("certificateAuthority: text", ""):            entry + ".issuer.certificateAuthority",
		strings.Replace(jwt("", ""), "https", "http", 1): entry + ".issuer.url",
		strings.Replace(jwt("", ""), "a.example", "kubernetes.default.svc.cluster.local", 1): entry + ".issuer.url",
		jwt("", `userValidationRules: [{expression: "user.name == 'a'"}]`):                   entry + ".userValidationRules[0].expression",
		jwt("", `claimValidationRules: [{expression: "`+strings.Repeat("1", 200<<10)+`"}]`):  "spec.authentication.jwt",
		sorted:                                 "",
		sorted + "version: v1.33.0":            entry + ".claimValidationRules[0].expression",
		jwt("egressSelectorType: cluster", ""): entry + ".issuer.egressSelectorType",
		jwt("egressSelectorType: cluster", "") + tunnel:                               "",
		jwt("egressSelectorType: cluster", "") + tunnel + "version: v1.33.0":          entry + ".issuer.egressSelectorType",
		jwt("egressSelectorType: controlplane", "") + tunnel + "audit: {webhook: {}}": entry + ".issuer.egressSelectorType",
		jwt("", "") + "apiServer: {extraArgs: [--v=2, --oidc_client_id, a]}":          "spec.apiServer.extraArgs[1]",
		jwt("", "") + "apiServer: {extraArgs: [--authentication-config=/a]}":          "spec.apiServer.extraArgs[0]",

		first:                       "",
		first + "version: v1.32.0":  expression,
		rule("claims.`a-b` == 'a'"): expression,
		rule("{'a': claims.?sub.orValue('')}.a == 'b'"):                "",
		rule("[1]" + strings.Repeat(".map(a, {a: a})", 40) + " == []"): expression,
		rule(strings.Repeat("true && ", 200) + "true"):                 expression,

		"audit: {policy: {rules: [{level: None, resources: [{group: '*'}]}]}}":                     "spec.audit.policy.rules[0].resources[0].group",
		"{audit: {policy: {rules: [{level: None, resources: [{group: '*'}]}]}}, version: v1.36.0}": "",
		"audit: {level: Request, policy: {rules: [{level: None}]}}":                                "spec.audit.level",
		"audit: {policy: {rules: [{level: metadata}]}}":                                            "spec.audit.policy.rules[0].level",
		"audit: {policy: {rules: []}}":                                                             "spec.audit.policy.rules",
		"{audit: {}, apiServer: {extraArgs: [--audit-policy-file=/a]}}":                            "spec.apiServer.extraArgs[0]",
		"{audit: {webhook: {}}, apiServer: {extraArgs: [--audit-webhook-config-file=/a]}}":         "spec.apiServer.extraArgs[0]",

		"podSecurity: {exemptNamespaces: [kube-system, a, a]}":                                 "",
		"podSecurity: {exemptNamespaces: ['a*']}":                                              "spec.podSecurity.exemptNamespaces[0]",
		"{podSecurity: {}, apiServer: {extraArgs: [--admission-control-config-file=/a]}}":      "spec.apiServer.extraArgs[0]",
		"{podSecurity: {}, apiServer: {extraArgs: [--disable-admission-plugins=PodSecurity]}}": "spec.podSecurity",

		"serviceAccounts: {issuer: 'https://a.example/$(POD_IP)/'}":                                              "",
		"serviceAccounts: {issuer: 'a.example'}":                                                                 "spec.serviceAccounts.issuer",
		"serviceAccounts: {issuer: 'https://a.example/?a'}":                                                      "spec.serviceAccounts.issuer",
		`serviceAccounts: {issuer: "https://a.example\n"}`:                                                       "spec.serviceAccounts.issuer",
		"{serviceAccounts: {issuer: 'https://a.example'}, apiServer: {extraArgs: [--service-account-issuer=b]}}": "spec.apiServer.extraArgs[0]",
	} {
		p := planetest.Valid(t, spec, "")
		problems := slices.Concat(workload.Check(p), workload.CheckAuthentication(p, p.Version.Minor, nil), workload.CheckAudit(p, p.Version.Minor))
		if field == "" {
			NewWithT(t).Expect(problems).To(BeEmpty(), spec)
		} else {
			NewWithT(t).Expect(problems).To(ConsistOf(HaveField("Field", field)), "%.300s", spec)
		}
	}
}

func TestAnAuditWebhooksKubeconfigMustStandAlone(t *testing.T) {
	kubeconfig := func(cluster, user string) []byte {
		return fmt.Appendf(nil, "{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], clusters: [{name: a, cluster: {%s}}], users: [{name: a, user: {%s}}]}", cluster, user)
	}
	const server = "server: 'https://sink.example'"
	good := kubeconfig(server, "token: hunter2")
	g := NewWithT(t)
	g.Expect(workload.AuditWebhookKubeconfig(map[string][]byte{"kubeconfig": good, "other": nil})).To(Equal(good))
	g.Expect(workload.AuditWebhookKubeconfig(map[string][]byte{"a": good, "b": good})).Error().To(MatchError(ContainSubstring("the key kubeconfig")))
	for file, cause := range map[string]string{
		"hunter2":                                "not a kubeconfig",
		"":                                       "current-context",
		string(kubeconfig("", "token: hunter2")): "current-context",
		string(kubeconfig(server, "tokenFile: /hunter2")):                   "names a file",
		string(kubeconfig(server+", certificate-authority: /hunter2", "")):  "names a file",
		string(kubeconfig(server, "exec: {command: hunter2}")):              "or a plugin",
		string(kubeconfig(server+", certificate-authority-data: YQ==", "")): "certificates",
		strings.Repeat("#", 200<<10):                                        "128 KiB",
	} {
		g.Expect(workload.AuditWebhookKubeconfig(map[string][]byte{"value": []byte(file)})).Error().To(MatchError(And(ContainSubstring(cause), Not(ContainSubstring("hunter2")))), "%.200s", file)
	}
}

func TestOnlyWhatIsReadAtStartReplacesThePods(t *testing.T) {
	const volume = "deployment: {extraVolumes: [{name: v, secret: {secretName: s}}]}\n"
	const folder = volume + "apiServer: {extraVolumeMounts: [{name: v, mountPath: /v}], extraArgs: "
	for spec, want := range map[string][]string{
		volume:         nil,
		folder + "[]}": {"a", "b"},
		folder + "[--authorization-config=/v/a]}":                                                                                 {"b"},
		folder + "[--encryption-provider-config=/v/a]}":                                                                           {"a", "b"},
		folder + "[--encryption-provider-config=/v/a, --encryption-provider-config-automatic-reload]}":                            {"b"},
		folder + "['--tls-sni-cert-key=/v/a,/v/b:a.example,b.example']}":                                                          nil,
		folder + "[--authentication-config=/v/a]}":                                                                                {"b"},
		folder + "[--authorization-config=/v/a]}\nscheduler: {extraVolumeMounts: [{name: v, mountPath: /v}]}":                     {"a", "b"},
		volume + "apiServer: {extraVolumeMounts: [{name: v, mountPath: /a, subPath: a}], extraArgs: [--authorization-config=/a]}": {"a"},
		"deployment: {extraVolumes: [{name: v, projected: {sources: [{configMap: {name: s, items: [{key: b, path: x/y}]}}]}}], extraContainers: [{name: c, volumeMounts: [{name: v, mountPath: /v, subPath: x}]}]}": {"b"},
		"deployment: {extraInitContainers: [{name: c, env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: a}}}]}]}":                                                                                            {"a"},
	} {
		readAtStart := func(entries map[string][]byte) (parts [][]byte) {
			for _, use := range workload.Uses(planetest.Valid(t, spec, "")) {
				parts = append(parts, use.ReadAtStart(entries)...)
			}
			return parts
		}
		var replacing []string
		for _, key := range []string{"a", "b"} {
			entries := map[string][]byte{"a": []byte("jwt: []"), "b": []byte("jwt: []")}
			before := fmt.Sprint(readAtStart(entries))
			entries[key] = []byte("jwt: [{}]")
			if fmt.Sprint(readAtStart(entries)) != before {
				replacing = append(replacing, key)
			}
		}
		NewWithT(t).Expect(replacing).To(Equal(want), spec)
	}

	use := workload.Uses(planetest.Valid(t, folder+"[--authentication-config=/v/a]}", ""))[0]
	NewWithT(t).Expect(use.ReadAtStart(map[string][]byte{"a": []byte("anonymous: {enabled: true}")})).NotTo(Equal(use.ReadAtStart(map[string][]byte{"a": nil})), "that part is never reloaded")
}
