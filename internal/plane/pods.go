package plane

import "time"

// Pods is what was seen of a control plane's pods.
type Pods struct {
	// IsDeployed is true if the Deployment exists.
	IsDeployed bool
	// Version is that of Kubernetes in the Deployment's template. It is empty if there is none.
	Version string
	// Encryption is that of the template likewise.
	Encryption Encryption
	// Wanted is the number asked of the Deployment.
	Wanted                            int32
	Total, Ready, Available, UpToDate int32
	// Leaving counts the pods that are shutting down, which the others leave out.
	Leaving int32
	// LeavingUntil is when the last of them runs out of time. One on a node that has died stays past that.
	LeavingUntil time.Time
	// RollingOut is true until every pod is known to have the current template.
	RollingOut bool
	// OverrideStores is that of the placement which the current template was made for.
	OverrideStores string
	// Stores are the addresses that the current template, or a pod of any, dials for its data.
	Stores []Endpoint
	// Files are the entries of the pods' Secret that the current template names.
	Files []string
	// Versions counts the API servers that have started, by version.
	Versions map[string]int32
	// ReadySince is when the longest-serving of the ready pods became ready.
	ReadySince time.Time
	// OldestCreated and NewestCreated are when the pods that are not shutting down were made. They are zero if there is none.
	OldestCreated, NewestCreated time.Time
	// Admitted is a digest of the names of the pods that take traffic, or have just been let in.
	Admitted string
	// RunsAPIServer is true if that container runs in a pod which is not shutting down. It may not answer yet.
	RunsAPIServer bool
	// FirstPodAnswers is true if the Service leads to a first pod whose API server has answered. Ready may not count that one yet.
	FirstPodAnswers bool
	// AwaitingAgents is the name of a pod that waits for the tunnel's agents, if one does.
	AwaitingAgents string
	// WithoutAgents is the name of a pod that was let in after waiting in vain, and still has no agent.
	WithoutAgents string
	// Trouble is what keeps a pod from running. Its state is Unknown if nothing does.
	Trouble Verdict
}

// AreGone says whether no pod runs, is shutting down, or is asked for.
func (p Pods) AreGone() bool { return p.Wanted == 0 && p.Total == 0 && p.Leaving == 0 }

// HaveRolledOut says whether every pod has the current template and is available, and no old one is left.
func (p Pods) HaveRolledOut() bool { return !p.RollingOut && p.Leaving == 0 && p.Available >= p.Wanted }

// AllRun says whether API servers have started, and all at that version.
func (p Pods) AllRun(version Version) bool {
	return len(p.Versions) == 1 && p.Versions[version.Text] > 0
}
