package v1alpha2

// Hibernation says when the cluster sleeps. It then has no pods, and keeps its data and its address. Workers go on running theirs.
type Hibernation struct {
	// Asleep keeps it asleep for as long as nothing needs it.
	Asleep bool `json:"asleep,omitempty"`

	// Schedules have it sleep while any of them says so.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Schedules []HibernationSchedule `json:"schedules,omitempty"`

	// IdleSeconds has it sleep when no person has called for this long, and it has no Machine and no Node. Unset means never.
	// It is also the quiet after which a sleep that was interrupted goes on, for which unset means 600.
	// +kubebuilder:validation:Minimum=30
	IdleSeconds int32 `json:"idleSeconds,omitempty"`

	// WakeOnRequest wakes it when a person calls, whose request is then answered a little later.
	WakeOnRequest bool `json:"wakeOnRequest,omitempty"`

	// IgnoredUsers are programs that call all the time, such as system:serviceaccount:kube-system:argocd-manager. Their requests do not keep it awake.
	// Nor do they wake it, if they have a certificate or a service account's token.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=512
	// +listType=atomic
	IgnoredUsers []string `json:"ignoredUsers,omitempty"`
}

// IsSet says whether it asks for anything.
func (h Hibernation) IsSet() bool {
	return h.Asleep || len(h.Schedules) > 0 || h.IdleSeconds > 0 || h.WakeOnRequest
}

// HibernationSchedule is a sleep that recurs.
type HibernationSchedule struct {
	// Sleep is when it begins, as five cron fields, such as "0 20 * * 1-5".
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Sleep string `json:"sleep"`

	// Wake is when it ends, likewise.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Wake string `json:"wake"`

	// TimeZone is that of both, such as Europe/Berlin. Unset means UTC.
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
}
