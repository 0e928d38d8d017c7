package hibernation

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/schedule"
)

// Path is that of the settings.
var Path = field.NewPath("spec", "hibernation")

// Check refuses the settings that could not take effect.
func Check(p *plane.Plane) (problems field.ErrorList) {
	settings := p.Spec.Hibernation
	for i, one := range settings.Schedules {
		problems = append(problems, checkSchedule(one, Path.Child("schedules").Index(i))...)
	}
	if len(settings.IgnoredUsers) > 0 && !settings.IsSet() {
		problems = append(problems, field.Forbidden(Path.Child("ignoredUsers"), "has no effect alone"))
	}
	if settings.IdleSeconds > 0 && p.Hosting != nil {
		problems = append(problems, field.Forbidden(Path.Child("idleSeconds"), "the manager does not reach the pods in a hosting cluster, so it cannot count their requests"))
	}
	if settings.WakeOnRequest && p.Hosting != nil {
		problems = append(problems, field.Forbidden(Path.Child("wakeOnRequest"), "there is no waker in a hosting cluster"))
	}
	if settings.IdleSeconds > 0 && strings.HasPrefix(p.KubeconfigKey, "super-admin") {
		problems = append(problems, field.Forbidden(Path.Child("idleSeconds"),
			"the annotation "+v1alpha2.KubeconfigKeyAnnotation+" gives people the super-admin's kubeconfig, whose requests cannot be told from Hangar's own"))
	}
	return problems
}

func checkSchedule(one v1alpha2.HibernationSchedule, path *field.Path) (problems field.ErrorList) {
	if _, err := schedule.Parse(one.Sleep); err != nil {
		problems = append(problems, field.Invalid(path.Child("sleep"), one.Sleep, err.Error()))
	}
	if _, err := schedule.Parse(one.Wake); err != nil {
		problems = append(problems, field.Invalid(path.Child("wake"), one.Wake, err.Error()))
	}
	if _, err := schedule.ParseZone(one.TimeZone); err != nil {
		problems = append(problems, field.Invalid(path.Child("timeZone"), one.TimeZone, err.Error()))
	}
	if one.Sleep == one.Wake {
		problems = append(problems, field.Invalid(path.Child("wake"), one.Wake, "must differ from sleep"))
	}
	return problems
}
