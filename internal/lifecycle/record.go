package lifecycle

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// BeforePass gives the record with what the spec asks for, and what must be written down before anything acts on it.
func BeforePass(record plane.Record, spec *plane.Plane) plane.Record {
	record = record.Advertising(spec.Spec.Network.AdvertiseAddress)
	record.Rotation = record.Rotation.Asked(spec.RotateCA, record.Served)
	record.KeyRotation = record.KeyRotation.Asked(spec.RotateKeys, record.Served)
	if record.Engine == v1alpha2.EngineBuiltin {
		record.Issuers = IssuersOf(record, spec)
		record.Stores = spec.DataStores(record) // a deletion finds a claim only in a recorded store
		record.Network = NetworkOf(spec)
		record.NodeProxy = nodeProxyBeforePass(record, spec.NodeProxy)
	}
	if spec.Spec.DataStoreSelector == nil {
		record.Chosen = ""
	} else if !spec.IsMovedByDrain {
		record.Chosen = spec.DataStore
	}
	return record
}

// Findings are what a pass has seen, and the record may have to keep.
type Findings struct {
	// IsAvailable is true if the API server has answered, and workers could join.
	IsAvailable bool
	// Age is the time since the control plane was created.
	Age time.Duration
	// Pods is nil if they could not be looked at.
	Pods *plane.Pods
	// Reached is set if the endpoint has just answered.
	Reached string
	// Network is set once Kamaji has been given it.
	Network *plane.Network

	// The rest are the built-in engine's alone.

	// Keys is nil unless all of the tenant's objects have just been written with them.
	Keys *KeyPins
	// Stores are those that hold something of the control plane, or are to. They are empty if that is not known.
	Stores []string
	// StoreWithData is the one in use, if an empty place would be a loss.
	StoreWithData string
	// Restored is the digest of the backup in spec.restore, once that has been restored.
	Restored string
	// RolledOut is nil unless every pod has the spec, the record's issuers and the keys of this pass, and the API server has answered.
	RolledOut *RolledOut
	Routing   *Routing
	Sleep     *plane.SleepRecord
	// Rotation and KeyRotation are what the present stages of the two rotations wait for.
	Rotation, KeyRotation plane.RotationFacts
}

// KeyPins identify a cluster's keys, and hold no secret.
type KeyPins struct {
	CA, Storage string
	Talos       plane.TalosRecord
}

// RolledOut is what every pod has.
type RolledOut struct {
	Spec *plane.Plane
	// TokenKey is the id of the one that signs, if a rotation has made it.
	TokenKey string
	// Unfinished is the rotation that the keys are in the middle of, if any.
	Unfinished plane.Rotation
}

// Rotations are the verdicts on the two. Each is Unknown if none was ever asked for.
type Rotations struct{ CA, Keys plane.Verdict }

// AfterPass gives the record with a pass's findings, and the verdicts on its rotations.
func AfterPass(record plane.Record, found Findings, now time.Time) (plane.Record, Rotations) {
	if found.IsAvailable && !record.Served {
		record.Served = true
		record.SecondsToReady = max(1, int64(found.Age.Seconds()))
	}
	if record.Served {
		record = pinned(record, found)
	}
	record.Reached = cmp.Or(found.Reached, record.Reached)
	record.Network = ptr.Deref(found.Network, record.Network)
	record.Sleep = ptr.Deref(found.Sleep, record.Sleep)
	if len(found.Stores) > 0 {
		record.Stores = found.Stores
	}
	if record.Chosen != "" {
		record.Chosen = cmp.Or(found.StoreWithData, record.Chosen)
	}
	record.Restored = cmp.Or(found.Restored, record.Restored)
	if found.RolledOut != nil && record.Served {
		record = afterRollout(record, *found.RolledOut)
	}
	if found.Routing != nil {
		record = afterRouting(record, *found.Routing, now)
	}

	var rotations Rotations
	if record.Rotation.WasAsked() {
		record.Rotation, rotations.CA = record.Rotation.Advance(plane.CAStages, found.Rotation, now)
	}
	if record.KeyRotation.WasAsked() {
		record.KeyRotation, rotations.Keys = record.KeyRotation.Advance(plane.KeyStages, found.KeyRotation, now)
	}
	return record, rotations
}

// afterRollout takes the steps that had to wait for every pod.
func afterRollout(record plane.Record, pods RolledOut) plane.Record {
	record.Issuers = issuersAfterRollout(record, pods.Spec)
	record.TokenKey = pods.TokenKey
	// Keys from a backup, or whose record was lost, take their rotation up again. They would otherwise trust the old ones for good.
	if record.KeyRotation.Stage == "" {
		record.KeyRotation.Stage = pods.Unfinished.Stage
		record.KeyRotation.Next = pods.Unfinished.Next
	}
	return record
}

// pinned adds what must not change by accident once workers may exist: the keys, the storage, and the newest version that has run.
func pinned(record plane.Record, found Findings) plane.Record {
	if keys := found.Keys; keys != nil {
		record.CA = keys.CA
		record.Storage = keys.Storage
		record.Talos = keys.Talos
	}
	if found.Pods != nil {
		versions := slices.AppendSeq([]string{record.Ran}, maps.Keys(found.Pods.Versions))
		record.Ran = slices.MaxFunc(versions, plane.CompareVersions)
		record.Encryption = cmp.Or(found.Pods.Encryption, record.Encryption)
	}
	return record
}

// WorkersNotAfter names, in order, the Machines that were made by that time, and those of the old Nodes that are not theirs.
func WorkersNotAfter(machines []clusterv1.Machine, oldNodes []string, moment time.Time) []string {
	names := sets.New(oldNodes...)
	for _, machine := range machines {
		if !machine.CreationTimestamp.After(moment) || names.Has(machine.Status.NodeRef.Name) {
			names.Delete(machine.Status.NodeRef.Name)
			names.Insert(machine.Name)
		}
	}
	return sets.List(names)
}
