package plane

import "time"

// Pods is what was seen of a control plane's pods.
type Pods struct {
	// Wanted is the number asked of the Deployment.
	Wanted                            int32
	Total, Ready, Available, UpToDate int32
	// Leaving counts the pods that are shutting down, which the others leave out.
	Leaving int32
	// RollingOut is true until every pod is known to have the current template.
	RollingOut bool
	// OverrideStores is that of the placement which the current template was made for.
	OverrideStores string
	// Versions counts the API servers that have started, by version.
	Versions map[string]int32
	// ReadySince is when the longest-serving of the ready pods became ready.
	ReadySince time.Time
	// Trouble is what keeps a pod from running. Its state is Unknown if nothing does.
	Trouble Verdict
}
