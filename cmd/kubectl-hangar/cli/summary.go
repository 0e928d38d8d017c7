package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/advice"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/status"
)

// A summary is what status shows of one control plane. Its JSON is public interface.
type summary struct {
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Health    status.Health `json:"health"`
	// Cause is the first one. It is nil for a healthy control plane.
	Cause *cause `json:"cause,omitempty"`
	// OtherFailures have reasons of their own.
	OtherFailures []cause `json:"otherFailures,omitempty"`

	Endpoint             string                   `json:"endpoint,omitempty"`
	WantedVersion        string                   `json:"wantedVersion"`
	Versions             []v1alpha2.VersionCount  `json:"versions,omitempty"`
	Replicas             int32                    `json:"replicas"`
	ReadyReplicas        int32                    `json:"readyReplicas"`
	DataStore            string                   `json:"dataStore,omitempty"`
	UsedBytes            int64                    `json:"usedBytes,omitempty"`
	QuotaBytes           int64                    `json:"quotaBytes,omitempty"`
	Transfer             *v1alpha2.TransferStatus `json:"transfer,omitempty"`
	CertificatesExpireAt *metav1.Time             `json:"certificatesExpireAt,omitempty"`
	LastBackup           *v1alpha2.LastBackup     `json:"lastBackup,omitempty"`
	HasBackupSchedule    bool                     `json:"hasBackupSchedule"`
}

type cause struct {
	Condition string `json:"condition,omitempty"`
	Reason    string `json:"reason"`
	Message   string `json:"message,omitempty"`
	Remedy    string `json:"remedy,omitempty"`
	// Page is one of the manual, from the root of Hangar's repository.
	Page string `json:"page,omitempty"`
}

var notObserved = cause{
	Reason:  "NotObserved",
	Message: "No manager has reported on the present spec.",
	Remedy:  "If this lasts, check that Hangar's manager runs, and that its --namespace and --watch-filter cover this control plane.",
	Page:    "docs/manager.md",
}

func causeOf(condition metav1.Condition) cause {
	found := cause{Condition: condition.Type, Reason: condition.Reason, Message: condition.Message}
	if entry, isKnown := advice.For(v1alpha2.Reason(condition.Reason)); isKnown {
		found.Remedy = entry.Text
		if entry.Page != "" {
			found.Page = "docs/" + entry.Page
		}
	}
	return found
}

func summarize(kcp *controlPlane) summary {
	diagnosis, backedUp := status.Diagnose(kcp.Status), conditionOf(kcp, v1alpha2.BackedUpCondition)
	s := summary{
		Namespace: kcp.Namespace, Name: kcp.Name, Health: diagnosis.Health,
		WantedVersion: kcp.Spec.Version, Versions: kcp.Status.Versions,
		Replicas: ptr.Deref(kcp.Spec.Replicas, 0), ReadyReplicas: ptr.Deref(kcp.Status.ReadyReplicas, 0),
		DataStore: kcp.Status.DataStoreName, UsedBytes: kcp.Status.Storage.UsedBytes, QuotaBytes: kcp.Status.Storage.QuotaBytes, Transfer: kcp.Status.Storage.Transfer,
		CertificatesExpireAt: kcp.Status.CertificatesExpireAt, LastBackup: kcp.Status.LastBackup,
		HasBackupSchedule: backedUp.Type != "" && backedUp.Reason != string(v1alpha2.ReasonNoSchedule),
	}
	if endpoint := plane.Endpoint(kcp.Spec.ControlPlaneEndpoint); endpoint.IsSet() {
		s.Endpoint = endpoint.URL()
	}

	isOutdated := kcp.Status.ObservedGeneration < kcp.Generation && s.Health != status.HealthPaused
	if s.Health == status.HealthUnknown || (isOutdated && !s.Health.IsBad()) {
		s.Health, s.Cause = status.HealthUnknown, &notObserved
		return s
	}
	if s.Health != status.HealthGood {
		s.Cause = new(causeOf(diagnosis.Cause))
	}
	told := sets.New(diagnosis.Cause.Reason)
	for _, condition := range kcp.Status.Conditions {
		if status.IsFailure(condition) && !told.Has(condition.Reason) {
			told.Insert(condition.Reason)
			s.OtherFailures = append(s.OtherFailures, causeOf(condition))
		}
	}
	return s
}

func compareSummaries(a, b summary) int {
	return cmp.Or(status.CompareHealth(a.Health, b.Health), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

func (s summary) paintedHealth(to io.Writer) string {
	switch {
	case s.Health == status.HealthGood:
		return paint(to, green, string(s.Health))
	case s.Health == status.HealthDown || s.Health == status.HealthStalled:
		return paint(to, red, string(s.Health))
	case s.Health.IsBad():
		return paint(to, yellow, string(s.Health))
	default:
		return paint(to, plain, string(s.Health))
	}
}

func (s summary) runningVersions() string {
	var versions []string
	for _, count := range s.Versions {
		versions = append(versions, oneLine(count.Version))
	}
	return strings.Join(versions, ",")
}

func fleetHeader(to io.Writer) string {
	return row("NAMESPACE", "NAME", paint(to, plain, "HEALTH"), "REASON", "VERSION", "READY", "STORE", "USED", "BACKUP")
}

func (s summary) row(to io.Writer) string {
	var backupAge string
	if s.LastBackup != nil {
		backupAge = ageText(&s.LastBackup.TakenAt)
	}
	return row(s.Namespace, s.Name, s.paintedHealth(to), ptr.Deref(s.Cause, cause{}).Reason, s.runningVersions(),
		fmt.Sprintf("%d/%d", s.ReadyReplicas, s.Replicas), oneLine(s.DataStore), bytesText(s.UsedBytes), backupAge)
}

// details is the text for one control plane.
func (s summary) details(to io.Writer) string {
	text := row("Name:", s.Namespace+"/"+s.Name) + row("Health:", s.paintedHealth(to))
	line := func(label, value string) {
		if value != "" {
			text += row(label, oneLine(value))
		}
	}
	if c := s.Cause; c != nil {
		line("Cause:", c.Reason+". "+c.Message)
		line("Remedy:", c.Remedy)
		line("Read:", c.Page)
	}
	for _, other := range s.OtherFailures {
		line("Also:", fmt.Sprintf("%s, in %s. %s", other.Reason, other.Condition, other.Message))
	}
	line("Endpoint:", cmp.Or(s.Endpoint, "none yet"))
	line("Version:", s.versionText())
	line("Pods:", fmt.Sprintf("%d of %d ready", s.ReadyReplicas, s.Replicas))
	line("Store:", s.storeText())
	if s.CertificatesExpireAt != nil {
		line("Certificates:", "the first expires at "+timeText(s.CertificatesExpireAt.Time))
	}
	line("Last backup:", s.backupText())
	return text
}

func (s summary) versionText() string {
	running := s.runningVersions()
	if strings.TrimPrefix(running, "v") == strings.TrimPrefix(s.WantedVersion, "v") {
		return running
	}
	return fmt.Sprintf("%s running, %s wanted", cmp.Or(running, "none"), s.WantedVersion)
}

func (s summary) storeText() string {
	text := cmp.Or(s.DataStore, "none yet")
	if s.UsedBytes > 0 {
		text += ", " + bytesText(s.UsedBytes)
	}
	if s.UsedBytes > 0 && s.QuotaBytes > 0 {
		text += " of " + bytesText(s.QuotaBytes)
	}
	if t := s.Transfer; t != nil {
		text += fmt.Sprintf("; %s into %s: %s", t.Kind, t.DataStoreName, t.Phase)
	}
	return text
}

func (s summary) backupText() string {
	text := "none"
	if last := s.LastBackup; last != nil {
		text = last.Name + ", taken at " + timeText(last.TakenAt.Time)
	}
	if !s.HasBackupSchedule {
		text += ", and no schedule"
	}
	return text
}
