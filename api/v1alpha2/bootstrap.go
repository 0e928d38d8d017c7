package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// RetryAnnotation starts the readiness checks again, once for each new value.
	RetryAnnotation = "hangar.cluster.x-k8s.io/retry"

	// HoldAnnotation marks a Machine whose skip-remediation annotation is Hangar's, and not a user's.
	// Its value is empty for the remediation gate, "outage" during one, and afterwards the time at which that ended.
	HoldAnnotation = "hangar.cluster.x-k8s.io/remediation-hold"
)

// Readiness says how the checks that prove a control plane ready are retried.
type Readiness struct {
	// MaxAttempts is how many times in a row one check may fail before the control plane is Stalled.
	// 0 never gives up, and 1 fails fast.
	// +kubebuilder:validation:Minimum=0
	MaxAttempts int32 `json:"maxAttempts,omitempty"`

	// IntervalSeconds is the time between counted attempts, 5 unless set. A watched change is acted on at once all the same.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3600
	IntervalSeconds int32 `json:"intervalSeconds,omitempty"`

	// RequireEndpoint holds initialization back until the endpoint answers as this cluster.
	// Unset means true with the strategy Adopt. False also keeps an endpoint that stops answering from turning Available false.
	RequireEndpoint *bool `json:"requireEndpoint,omitempty"`
}

// RemediationGate holds MachineHealthCheck back until the pods that workers depend on are running.
type RemediationGate struct {
	// Pods must each match a Ready pod in the cluster before the gate opens.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	Pods []PodSelector `json:"pods"`

	// MaxHoldSeconds after initialization, the gate opens anyway.
	// +kubebuilder:default=3600
	// +kubebuilder:validation:Minimum=1
	MaxHoldSeconds int32 `json:"maxHoldSeconds,omitempty"`
}

// A PodSelector selects pods in one namespace of the cluster.
type PodSelector struct {
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`
	Namespace string               `json:"namespace"`
	Selector  metav1.LabelSelector `json:"selector"`
}

// ReadinessStatus counts failed attempts. It is kept only while spec.readiness.maxAttempts is set and a check is failing.
type ReadinessStatus struct {
	// Generation is that of the spec that the counts belong to.
	Generation int64 `json:"generation,omitempty"`
	// Retry is the value that the retry annotation had then.
	Retry string `json:"retry,omitempty"`

	// Failures has an entry for each failing check.
	// +listType=map
	// +listMapKey=check
	// +kubebuilder:validation:MaxItems=8
	Failures []CheckFailure `json:"failures,omitempty"`
}

// A CheckFailure is one check's run of failed attempts.
type CheckFailure struct {
	// Check is the condition that the check proves.
	Check string `json:"check"`
	// Attempts is how many have failed in a row.
	Attempts int32 `json:"attempts"`
	// LastAttempt is when the latest one did, and LastError is why.
	LastAttempt metav1.MicroTime `json:"lastAttempt"`
	LastError   string           `json:"lastError"`
}
