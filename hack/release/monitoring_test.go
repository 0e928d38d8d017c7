package release_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/yaml"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/hack/toolbox"
	"github.com/hangar-capi/hangar/internal/metrics"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/test/testenv"
)

// startPrometheus runs the real server on config.yaml, and returns a function that lists the values of some labels for each result of a query.
func startPrometheus(t *testing.T, files pki.Files) func(query string, labels ...string) []string {
	g, dir, address := NewWithT(t), t.TempDir(), fmt.Sprint("127.0.0.1:", testenv.FreePort())
	g.Expect(testenv.WriteFiles(dir, files)).To(Succeed())
	server := must(testenv.Start(dir, must(toolbox.Prometheus(t.Context())),
		"--config.file="+filepath.Join(dir, "config.yaml"), "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address))
	t.Cleanup(server.Stop)
	g.Eventually(http.Get, testenv.Patience, 100*time.Millisecond).WithArguments("http://"+address+"/-/ready").Should(HaveHTTPStatus(http.StatusOK), server.Log)
	return func(query string, labels ...string) (found []string) {
		response, err := http.Get("http://" + address + "/api/v1/query?query=" + url.QueryEscape(query))
		g.Expect(err).NotTo(HaveOccurred())
		defer func() { _ = response.Body.Close() }()
		var answer struct {
			Data struct {
				Result []struct{ Metric map[string]string }
			}
		}
		g.Expect(json.NewDecoder(response.Body).Decode(&answer)).To(Succeed())
		for _, result := range answer.Data.Result {
			var values []string
			for _, label := range labels {
				values = append(values, result.Metric[label])
			}
			found = append(found, strings.Join(strings.Fields(strings.Join(values, " ")), " "))
		}
		return found
	}
}

// conditionsOf reads a list such as "Available=True BackedUp=False:NoSchedule". A later one replaces an earlier one.
func conditionsOf(text string) (list []metav1.Condition) {
	for word := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(word, "=")
		status, reason, _ := strings.Cut(value, ":")
		meta.SetStatusCondition(&list, metav1.Condition{Type: name, Status: metav1.ConditionStatus(status), Reason: reason})
	}
	return list
}

// The statuses go through the manager's own metrics, and a real Prometheus evaluates the chart's rules on those.
func TestEachAlertIsRaisedByItsCauseAndByNothingElse(t *testing.T) {
	const wellPlane = "Available=True Stalled=False Reconciling=False BackedUp=True RolloutPending=False TunnelReady=True WithinQuota=True EndpointReachable=True " +
		"ReachableFromPods=True RemediationGateOpen=True RotatingCA=False RotatingKeys=False Paused=False Deleting=False "
	const wellStore = "Ready=True Stalled=False Reconciling=False Snapshotted=True MembersApart=True "
	g, now := NewWithT(t), time.Now()
	far, near := new(metav1.NewTime(now.AddDate(0, 6, 0))), new(metav1.NewTime(now.AddDate(0, 0, 29)))
	var wanted []string
	expect := func(name string, alerts []string) {
		for _, alert := range alerts {
			wanted = append(wanted, strings.TrimSpace("Hangar"+alert+" "+name))
		}
	}
	plane := func(name, conditions string, expiry *metav1.Time, alerts ...string) {
		kcp := &v1alpha2.KamajiControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}}
		metrics.ObserveControlPlane(kcp, v1alpha2.KamajiControlPlaneStatus{Conditions: conditionsOf(wellPlane + conditions), CertificatesExpireAt: expiry})
		t.Cleanup(func() { metrics.ForgetControlPlane("team", name) })
		expect(name, alerts)
	}
	store := func(name, conditions string, members int32, expiry *metav1.Time, alerts ...string) {
		metrics.ObserveStore(name, hangarv1.DataStoreStatus{Conditions: conditionsOf(wellStore + conditions), ReadyMembers: members, CertificatesExpireAt: expiry})
		metrics.StoreSize.WithLabelValues(name).Set(79)
		metrics.StoreQuota.WithLabelValues(name).Set(100)
		t.Cleanup(func() { metrics.ForgetStore(name) })
		expect(name, alerts)
	}

	plane("well", "", far)
	plane("asleep", "Available=False:Sleeping EndpointReachable=Unknown TunnelReady=Unknown", far)
	plane("unscheduled", "BackedUp=False:NoSchedule", far)
	plane("down", "Available=False Reconciling=True", far, "ControlPlaneDown", "ControlPlaneNotSettling")
	plane("stalled", "Stalled=True", far, "ControlPlaneStalled")
	plane("nodes", "RemediationHeld=True", far, "NodesLost")
	plane("tunnel", "TunnelReady=False", far, "TunnelDown")
	plane("quota", "WithinQuota=False", far, "OverQuota")
	plane("pending", "RolloutPending=True", far, "RolloutOverdue")
	plane("endpoint", "EndpointReachable=False", far, "EndpointUnreachable")
	plane("pods", "ReachableFromPods=False", far, "UnreachableFromPods")
	plane("gate", "RemediationGateOpen=False", far, "RemediationGateClosed")
	plane("ca", "RotatingCA=True", far, "CARotationUnfinished")
	plane("keys", "RotatingKeys=True", far, "KeyRotationUnfinished")
	plane("paused", "Paused=True", far, "ControlPlanePaused")
	plane("deleting", "Deleting=True Available=False Stalled=True", far, "DeletionStuck", "ControlPlaneStalled")
	plane("backup", "BackedUp=False", far, "BackupFailing")
	plane("expiring", "", near, "CertificateExpiring")
	plane("old", "", far, "BackupOld")
	for name, age := range map[string]time.Duration{"well": 25 * time.Hour, "old": 27 * time.Hour, "unscheduled": 27 * time.Hour} {
		metrics.LastBackup.WithLabelValues("team", name).Set(float64(now.Add(-age).Unix()))
	}
	store("sound", "Drained=True", 3, far)
	store("silent", "Ready=False", 3, far, "DataStoreDown")
	store("stuck", "Stalled=True", 3, far, "DataStoreStalled")
	store("busy", "Reconciling=True", 3, far, "DataStoreNotSettling")
	store("short", "", 2, far, "DataStoreMemberDown")
	store("together", "MembersApart=False", 3, far, "DataStoreMembersShareNode")
	store("unsaved", "Snapshotted=False", 3, far, "DataStoreSnapshotOverdue")
	store("draining", "Drained=False", 3, far, "DataStoreNotDrained")
	store("ending", "", 3, near, "DataStoreCertificateExpiring")
	store("full", "", 3, far, "DataStoreNearlyFull")
	metrics.StoreSize.WithLabelValues("full").Set(81)
	metrics.StandingDown.WithLabelValues().Set(1)
	expect("", []string{"StandingDown"})

	manager := httptest.NewServer(promhttp.HandlerFor(runtimemetrics.Registry, promhttp.HandlerOpts{}))
	defer manager.Close()
	rules := must(yaml.Marshal(rendered(t, "prometheusRule.enabled=true")["PrometheusRule/hangar"].Object["spec"]))
	ask := startPrometheus(t, pki.Files{"rules.yaml": rules, "config.yaml": fmt.Appendf(nil, `
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [rules.yaml]
scrape_configs:
- {job_name: hangar, honor_labels: true, static_configs: [{targets: [%q], labels: {service: hangar-metrics, namespace: elsewhere}}]}`, manager.Listener.Addr())})
	raised := func() []string { return ask("ALERTS", "alertname", "name", "datastore") }
	g.Eventually(raised, testenv.Patience, 200*time.Millisecond).Should(ConsistOf(wanted))
	manager.Close()
	g.Eventually(raised, testenv.Patience, 200*time.Millisecond).Should(ConsistOf("HangarManagerDown"))

	page := string(must(os.ReadFile(filepath.Join(checkout, "docs", "monitoring.md"))))
	for _, alert := range regexp.MustCompile(`alert: Hangar(\w+)`).FindAllStringSubmatch(string(rules), -1) {
		isTested := slices.ContainsFunc(wanted, func(one string) bool { return strings.Fields(one)[0] == "Hangar"+alert[1] })
		g.Expect(isTested || alert[1] == "ManagerDown").To(BeTrue(), "%s has no case", alert[1])
		g.Expect(strings.Contains(page, "`"+alert[1]+"`")).To(BeTrue(), "%s is not in the manual", alert[1])
	}
}

// The test turns the PodMonitor into Prometheus's own configuration, which the operator does in a real cluster.
func TestOnePodMonitorScrapesATenantThroughTheManager(t *testing.T) {
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort())
	s := (&testenv.Environment{Network: &testenv.Loopback{}}).Second(t).NewSite(t, "--diagnostics-address="+address)
	tenant := s.Draft("demo").Apply().Serve()
	pod := tenant.GivePodAnAddress(tenant.Port())

	objects := rendered(t, "tenantMonitor.enabled=true")
	s.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "elsewhere"}}, objects["ServiceAccount/hangar-tenant-scraper"],
		objects["ClusterRole/hangar-tenant-scraper-elsewhere"], objects["ClusterRoleBinding/hangar-tenant-scraper-elsewhere"])
	token := &authenticationv1.TokenRequest{}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "elsewhere", Name: "hangar-tenant-scraper"}}
	s.Expect(s.Client.SubResource("token").Create(t.Context(), account, token)).To(Succeed())

	var monitor struct {
		Selector            metav1.LabelSelector
		SampleLimit         int
		PodMetricsEndpoints []struct {
			Port, Scheme, Path string
			Relabelings        json.RawMessage
		}
	}
	s.Expect(json.Unmarshal(must(json.Marshal(objects["PodMonitor/hangar-tenants"].Object["spec"])), &monitor)).To(Succeed())
	endpoint := monitor.PodMetricsEndpoints[0]
	relabelings := strings.NewReplacer("sourceLabels", "source_labels", "targetLabel", "target_label", "hangar-metrics.elsewhere.svc:8080", address).Replace(string(endpoint.Relabelings))
	ask := startPrometheus(t, pki.Files{"kubeconfig": s.Kubeconfig(), "config.yaml": fmt.Appendf(nil, `
scrape_configs:
- job_name: tenants
  scrape_interval: 3s
  scheme: %s
  metrics_path: %s
  sample_limit: %d
  authorization: {credentials: %s}
  tls_config: {insecure_skip_verify: true}
  kubernetes_sd_configs: [{role: pod, kubeconfig_file: kubeconfig, selectors: [{role: pod, label: %q}]}]
  relabel_configs: [{action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: %s}, %s`,
		endpoint.Scheme, endpoint.Path, monitor.SampleLimit, token.Status.Token, metav1.FormatLabelSelector(&monitor.Selector), endpoint.Port, strings.TrimPrefix(relabelings, "["))})

	s.Eventually(ask).WithPolling(300*time.Millisecond).WithArguments("kubernetes_build_info", "control_plane", "instance", "git_version").
		Should(ConsistOf("demo " + pod.Status.PodIP + ":6443 " + toolbox.KubernetesVersion))
	s.Expect(ask("up", "control_plane")).To(ConsistOf("demo"), "the store's pods are no targets")
	t.Log("Series of one idle API server:", len(ask(`{job="tenants"}`, "job")))
}
