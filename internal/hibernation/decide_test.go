package hibernation_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/hibernation"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/test/planetest"
)

const weeknights = `schedules: [{sleep: "0 20 * * 1-5", wake: "0 7 * * 1-5", timeZone: Europe/Berlin}]`

// A life is one cluster's passes, from Monday noon in Berlin on.
type life struct {
	*WithT
	spec   *plane.Plane
	facts  hibernation.Facts
	record plane.SleepRecord
	now    time.Time
}

func live(t *testing.T, settings string) *life {
	return &life{WithT: NewWithT(t), spec: planetest.Valid(t, "hibernation: {"+settings+"}", ""), now: time.Date(2027, 1, 4, 11, 0, 0, 0, time.UTC)}
}

// after lets that time go by, and gives the reason of the pass that follows.
func (l *life) after(duration time.Duration) v1alpha2.Reason {
	l.now = l.now.Add(duration)
	decision := hibernation.Decide(l.spec, l.record, l.facts, l.now)
	l.Expect(decision.Verdict.IsDone()).To(Equal(decision.Record.IsAsleep()))
	l.record = decision.Record
	return decision.Verdict.Reason
}

// afterQuiet is after, for a cluster that no person calls meanwhile.
func (l *life) afterQuiet(duration time.Duration) v1alpha2.Reason {
	l.facts.Quiet = hibernation.Quiet{}.After(nil, l.now).After(nil, l.now.Add(duration))
	defer func() { l.facts.Quiet = hibernation.Quiet{} }()
	return l.after(duration)
}

func (l *life) afterCall() v1alpha2.Reason {
	l.facts.IsCalled = true
	defer func() { l.facts.IsCalled = false }()
	return l.after(time.Second)
}

func TestAScheduleGoesByItsZoneAndByItsLastTime(t *testing.T) {
	l := live(t, weeknights)
	l.facts.HasWorkers = true
	l.Expect(hibernation.Decide(l.spec, l.record, l.facts, l.now).RecheckAt).To(BeTemporally("==", l.now.Add(8*time.Hour)))
	l.Expect(l.after(8*time.Hour - time.Second)).To(Equal(v1alpha2.ReasonAwake))
	l.Expect(l.after(time.Second)).To(Equal(v1alpha2.ReasonScheduled))
	l.Expect(l.after(11*time.Hour - time.Second)).To(Equal(v1alpha2.ReasonScheduled))
	l.Expect(l.after(time.Second)).To(Equal(v1alpha2.ReasonAwake))
	l.Expect(l.after(4*24*time.Hour)).To(Equal(v1alpha2.ReasonScheduled), "on Saturday, though every time since Tuesday was missed")
	l.spec.Spec.Hibernation.Schedules = nil
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonAwake))
}

func TestOneSchedulesWakeDoesNotEndAnothersSleep(t *testing.T) {
	l := live(t, `schedules: [{sleep: "0 20 * * 5", wake: "0 7 * * 1"}, {sleep: "0 12 * * *", wake: "0 13 * * *"}]`)
	l.Expect(l.after(90 * time.Minute)).To(Equal(v1alpha2.ReasonScheduled))
	l.Expect(l.after(time.Hour)).To(Equal(v1alpha2.ReasonAwake))
	l.Expect(l.after(5*24*time.Hour)).To(Equal(v1alpha2.ReasonScheduled), "on Saturday afternoon")
}

func TestAnInterruptedSleepGoesOnAfterAQuiet(t *testing.T) {
	for settings, cause := range map[string]v1alpha2.Reason{"asleep: true": v1alpha2.ReasonAskedToSleep, weeknights: v1alpha2.ReasonScheduled} {
		l := live(t, settings)
		l.facts.HasWorkers = true
		l.Expect(l.after(9 * time.Hour)).To(Equal(cause))
		l.Expect(l.afterCall()).To(Equal(v1alpha2.ReasonNotIdle))
		l.Expect(l.after(time.Hour)).To(Equal(v1alpha2.ReasonNotIdle), "time alone is no quiet")
		l.Expect(l.afterQuiet(9 * time.Minute)).To(Equal(v1alpha2.ReasonNotIdle))
		l.Expect(l.afterQuiet(10 * time.Minute)).To(Equal(cause))

		l.facts.Work = "Machine a has yet to join."
		l.Expect(l.after(time.Second)).To(Equal(v1alpha2.ReasonWorkUnderWay))
		l.Expect(l.afterQuiet(time.Hour)).To(Equal(v1alpha2.ReasonWorkUnderWay))
		l.facts.Work = ""
		l.Expect(l.after(time.Second)).To(Equal(v1alpha2.ReasonNotIdle))
		l.Expect(l.afterQuiet(10 * time.Minute)).To(Equal(cause))
	}
}

func TestTheAnnotationsActOnceForEachValue(t *testing.T) {
	l := live(t, weeknights)
	l.spec.Sleep = "1"
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonAskedToSleep))
	l.Expect(l.after(time.Hour)).To(Equal(v1alpha2.ReasonAskedToSleep))
	l.Expect(l.afterCall()).To(Equal(v1alpha2.ReasonAwake))
	l.Expect(l.afterQuiet(time.Hour)).To(Equal(v1alpha2.ReasonAwake))

	l.spec.Sleep = "2"
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonAskedToSleep))
	l.Expect(l.after(24*time.Hour)).To(Equal(v1alpha2.ReasonAwake), "the morning has ended it")

	l.Expect(l.after(8 * time.Hour)).To(Equal(v1alpha2.ReasonScheduled))
	l.spec.Wake = "1"
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonAwake))
	l.Expect(l.afterQuiet(time.Hour)).To(Equal(v1alpha2.ReasonAwake), "for the rest of that night")
	l.spec.Wake = ""
	l.Expect(l.after(24 * time.Hour)).To(Equal(v1alpha2.ReasonScheduled))
	l.spec.Wake = "1"
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonScheduled), "a value that Git puts back is no new one")
}

func TestAnAnnotationThatWorkHasPutOffWaitsForAQuiet(t *testing.T) {
	l := live(t, weeknights)
	askDuringWork := func(value string, lasting time.Duration) v1alpha2.Reason {
		l.spec.Sleep = value
		l.facts.Work = "Machine a has yet to join."
		l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonWorkUnderWay))
		l.facts.Work = ""
		return l.after(lasting)
	}
	l.Expect(askDuringWork("1", time.Second)).To(Equal(v1alpha2.ReasonAskedToSleep))
	l.Expect(l.afterCall()).To(Equal(v1alpha2.ReasonAwake))

	l.Expect(askDuringWork("2", 5*time.Minute)).To(Equal(v1alpha2.ReasonNotIdle))
	l.Expect(l.afterQuiet(10 * time.Minute)).To(Equal(v1alpha2.ReasonAskedToSleep))
	l.Expect(l.afterCall()).To(Equal(v1alpha2.ReasonAwake))

	l.Expect(askDuringWork("3", 24*time.Hour)).To(Equal(v1alpha2.ReasonAwake), "the morning has ended it")
	l.Expect(askDuringWork("4", time.Hour)).To(Equal(v1alpha2.ReasonNotIdle))
	l.Expect(l.after(8*time.Hour)).To(Equal(v1alpha2.ReasonScheduled), "a schedule waits for no quiet")
}

func TestKubeletsGetTheAPIOnceAWeek(t *testing.T) {
	const week = 7 * 24 * time.Hour
	byField, byAnnotation := live(t, "asleep: true, idleSeconds: 30"), live(t, "")
	byAnnotation.spec.Sleep = "1"
	for _, l := range []*life{byField, byAnnotation} {
		l.facts.HasWorkers = true
		l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonAskedToSleep))
		l.Expect(hibernation.Decide(l.spec, l.record, l.facts, l.now).RecheckAt).To(BeTemporally("==", l.now.Add(week)))
		l.Expect(l.after(week - time.Second)).To(Equal(v1alpha2.ReasonAskedToSleep))
		l.Expect(l.after(time.Second)).To(Equal(v1alpha2.ReasonNotIdle))
		l.Expect(l.afterQuiet(time.Minute)).To(Equal(v1alpha2.ReasonNotIdle))
		l.Expect(l.afterQuiet(10 * time.Minute)).To(Equal(v1alpha2.ReasonAskedToSleep))
		l.facts.HasWorkers = false
		l.Expect(l.after(50 * week)).To(Equal(v1alpha2.ReasonAskedToSleep))
	}
}

func TestOnlyAClusterWithoutWorkersIsIdle(t *testing.T) {
	l := live(t, "idleSeconds: 7200")
	l.Expect(l.afterQuiet(2*time.Hour - time.Second)).To(Equal(v1alpha2.ReasonNotIdle))
	l.facts.Unknown = plane.Retry(v1alpha2.ReasonActivityUnknown, "No answer.")
	l.Expect(l.after(time.Hour)).To(Equal(v1alpha2.ReasonActivityUnknown))
	l.facts = hibernation.Facts{}
	l.Expect(l.afterQuiet(2 * time.Hour)).To(Equal(v1alpha2.ReasonIdle))
	l.Expect(l.after(time.Hour)).To(Equal(v1alpha2.ReasonIdle))
	l.Expect(l.afterQuiet(0)).To(Equal(v1alpha2.ReasonNotIdle), "it still served, and has been called")

	l.Expect(l.afterQuiet(2 * time.Hour)).To(Equal(v1alpha2.ReasonIdle))
	l.facts.HasWorkers = true
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonHasWorkers))
	l.Expect(l.afterQuiet(24 * time.Hour)).To(Equal(v1alpha2.ReasonHasWorkers))
}

func TestANewVersionOrNewCertificatesWakeIt(t *testing.T) {
	l := live(t, "asleep: true")
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonAskedToSleep))
	l.spec = planetest.Valid(t, "{version: v1.34.1, hibernation: {asleep: true}}", "")
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonNotIdle))
	l.Expect(l.afterQuiet(time.Hour)).To(Equal(v1alpha2.ReasonAskedToSleep))
	l.spec.RotateCertificates = "1"
	l.Expect(l.after(0)).To(Equal(v1alpha2.ReasonNotIdle))
}

func TestNoOrderOfEventsHasItSleepUnaskedOrFlap(t *testing.T) {
	random := planetest.Random()
	for range 100 {
		l := live(t, "")
		for i := range 50 {
			if random.IntN(5) == 0 {
				l.spec.Spec.Hibernation = live(t, planetest.Pick(random, "", "asleep: true", weeknights, "idleSeconds: 60", weeknights+", idleSeconds: 60")).spec.Spec.Hibernation
			}
			l.spec.Sleep = planetest.Pick(random, l.spec.Sleep, l.spec.Sleep, l.spec.Sleep, fmt.Sprint(i))
			l.spec.Wake = planetest.Pick(random, l.spec.Wake, l.spec.Wake, l.spec.Wake, fmt.Sprint(i))
			l.facts = hibernation.Facts{Work: planetest.Pick(random, "", "", "", "Work."), HasWorkers: random.IntN(2) == 0}
			wasAsleep, passed := l.record.IsAsleep(), time.Duration(random.IntN(600))*time.Minute
			isCalled := wasAsleep && random.IntN(4) == 0
			var reason v1alpha2.Reason
			switch {
			case isCalled:
				reason = l.afterCall()
			case wasAsleep:
				reason = l.after(passed)
			default:
				reason = l.afterQuiet(passed)
			}
			settings, isAsleep := l.spec.Spec.Hibernation, l.record.IsAsleep()
			l.Expect(isAsleep && (l.facts.Work != "" || isCalled)).To(BeFalse(), "it is awake when it is needed")
			l.Expect(reason == v1alpha2.ReasonIdle && (l.facts.HasWorkers || settings.IdleSeconds == 0)).To(BeFalse())
			l.Expect(isAsleep && !settings.IsSet() && !l.record.IsByAnnotation()).To(BeFalse(), "nothing has asked for this sleep")
			l.after(0)
			l.Expect(l.record.IsAsleep()).To(Equal(isAsleep), "the next pass leaves it so")
		}
	}
}

func TestWhatNeedsTheAPIServer(t *testing.T) {
	joined := clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: clusterv1.MachineStatus{NodeRef: clusterv1.MachineNodeReference{Name: "a"}}}
	leaving := *joined.DeepCopy()
	leaving.DeletionTimestamp = new(metav1.Now())
	for want, change := range map[string]func(*hibernation.WorkFacts){
		"serve first": func(f *hibernation.WorkFacts) { f.Record.Served = false },
		"upgrade to":  func(f *hibernation.WorkFacts) { f.Record.Ran = "v1.34.1" },
		"v1.34.3 is under": func(f *hibernation.WorkFacts) {
			f.Pods = &plane.Pods{Versions: map[string]int32{"v1.34.1": 1, "v1.34.3": 1}}
		},
		"The CA":    func(f *hibernation.WorkFacts) { f.Record.Rotation.Stage = plane.TrustingBoth },
		"The keys":  func(f *hibernation.WorkFacts) { f.Record.KeyRotation.Stage = plane.GracePeriod },
		"A restore": func(f *hibernation.WorkFacts) { f.Transfer = &v1alpha2.TransferStatus{Kind: v1alpha2.TransferRestore} },
		"b has yet to": func(f *hibernation.WorkFacts) {
			f.Machines = append(f.Machines, clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "b"}})
		},
		"has to be drain": func(f *hibernation.WorkFacts) { f.Machines = []clusterv1.Machine{leaving} },
		"^$": func(f *hibernation.WorkFacts) {
			f.Transfer = &v1alpha2.TransferStatus{Kind: v1alpha2.TransferMigration}
		},
		"^()$": func(f *hibernation.WorkFacts) { f.Machines, f.IsClusterDeleted = []clusterv1.Machine{leaving}, true },
	} {
		facts := hibernation.WorkFacts{Version: planetest.Valid(t, "", "").Version, Record: plane.Record{Served: true, Ran: "v1.34.3"}, Machines: []clusterv1.Machine{joined}}
		change(&facts)
		NewWithT(t).Expect(hibernation.WorkOf(facts)).To(MatchRegexp(want))
	}
}

func TestSettingsThatCannotTakeEffectAreRefusedByName(t *testing.T) {
	const hosted = "deployment: {externalClusterReference: {kubeconfigSecretName: a, kubeconfigSecretKey: b, deploymentNamespace: c}}\n"
	for spec, name := range map[string]string{
		`hibernation: {schedules: [{sleep: "0 25 * * *", wake: "0 7 * * *"}]}`:                     "schedules[0].sleep",
		`hibernation: {schedules: [{sleep: "0 20 * * *", wake: "CRON_TZ=UTC 0 7 * * *"}]}`:         "schedules[0].wake",
		`hibernation: {schedules: [{sleep: "0 20 * * *", wake: "0 20 * * *"}]}`:                    "schedules[0].wake",
		`hibernation: {schedules: [{sleep: "0 20 * * *", wake: "0 7 * * *", timeZone: Atlantis}]}`: "schedules[0].timeZone",
		`hibernation: {ignoredUsers: [argo]}`:                                                      "ignoredUsers",
		hosted + `hibernation: {idleSeconds: 60, asleep: true}`:                                    "idleSeconds",
		hosted + `hibernation: {wakeOnRequest: true}`:                                              "wakeOnRequest",
	} {
		NewWithT(t).Expect(hibernation.Check(planetest.Valid(t, spec, ""))).To(ConsistOf(HaveField("Field", "spec.hibernation."+name)), spec)
	}
	invisible := planetest.Valid(t, "hibernation: {idleSeconds: 60}", "")
	invisible.KubeconfigKey = "super-admin.conf"
	NewWithT(t).Expect(hibernation.Check(invisible)).To(ConsistOf(HaveField("Field", "spec.hibernation.idleSeconds")))
}
