// Package rollout paces the replacements of pods that no spec asked for, such as those that a new release of Hangar brings.
// A few control planes are replaced at a time, and one that fails stops the rest. The package does no I/O.
package rollout

import (
	"encoding/json"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/hangar-capi/hangar/internal/kube"
)

const (
	// Annotation holds a Deployment's Note, as versioned JSON.
	Annotation = "hangar.cluster.x-k8s.io/rollout"
	noteFormat = 1
)

// A Note says what a Deployment's pod template was made from. It tells a change that the user asked for from one of Hangar's.
type Note struct {
	Format int `json:"format"`
	// Asked is a digest of the user's settings that shape the pods.
	Asked string `json:"asked"`
	// Template is a digest of the pod template. It is empty if that was written without a note.
	Template string `json:"template,omitempty"`
	// Inputs is a digest of the certificates and addresses that the pods read as they start, and Expiry is when the first certificate ends.
	Inputs string    `json:"inputs"`
	Expiry time.Time `json:"expiry,omitzero"`
	// HasTurn is true from the start of a paced rollout until its last old pod has gone.
	HasTurn bool `json:"hasTurn,omitempty"`
	// Mounted is a digest of what the pods take from the user's own Secrets and ConfigMaps.
	Mounted string `json:"mounted,omitempty"`
	// IsForMounted is true if the turn was taken for a change to those. Its failure may be the user's doing, and so halts no other.
	IsForMounted bool `json:"forMounted,omitempty"`
}

// HasOtherMounted says whether the user has changed a Secret or a ConfigMap since the note was written.
func (n Note) HasOtherMounted(next Note) bool { return n.Mounted != "" && n.Mounted != next.Mounted }

// NoteOf reads a Deployment's note. One that is absent or unreadable counts as none, which can only make a rollout wait.
func NoteOf(deployment *appsv1.Deployment) (Note, bool) {
	var note Note
	if err := json.Unmarshal([]byte(deployment.Annotations[Annotation]), &note); err != nil || note.Format != noteFormat {
		return Note{}, false
	}
	return note, true
}

// WriteTo puts the note on a Deployment.
func (n Note) WriteTo(deployment *appsv1.Deployment) error {
	n.Format = noteFormat
	n.Expiry = n.Expiry.UTC()
	text, err := json.Marshal(n)
	if err != nil {
		return fmt.Errorf("encoding the rollout's note: %w", err)
	}
	deployment.Annotations = kube.Merge(deployment.Annotations, map[string]string{Annotation: string(text)})
	return nil
}
