package kamaji

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	// renderedAnnotation holds what the control plane's spec last came to. Only changes to that are written, so
	// a takeover restarts nothing, and what Kamaji's webhook fills in is left alone.
	renderedAnnotation = "hangar.cluster.x-k8s.io/rendered"
	renderedFormat     = 1
)

// A document is the part of a TenantControlPlane that Hangar writes.
type document struct {
	Metadata struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec spec `json:"spec"`
}

type rendered struct {
	Format   int      `json:"format"`
	Document document `json:"document"`
}

func documentOf(p *plane.Plane, record plane.Record, kamajisHost string) (d document) {
	d.Spec, d.Metadata.Labels, d.Metadata.Annotations = render(p, record, kamajisHost), kube.Merge(p.Passed.Labels), kube.Merge(p.Passed.Annotations)
	return d
}

// sync creates the TenantControlPlane, takes it over, or passes on what has changed.
func (h home) sync(ctx context.Context, p *plane.Plane, record plane.Record) (*observed, error) {
	object, err := h.read(ctx, p.Name, false)
	if err != nil {
		return nil, err
	}
	if object != nil {
		if next, err := h.next(object, p, record); next == nil {
			seen, readErr := observe(object)
			return seen, errors.Join(err, readErr)
		}
	}
	object, err = h.read(ctx, p.Name, true)
	if err != nil {
		return nil, err
	}
	if object == nil {
		return h.create(ctx, p, record)
	}
	next, err := h.next(object, p, record)
	if next != nil {
		writeErr := kube.WriteError(h.Client.Patch(ctx, next, client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{})), next)
		if writeErr == nil {
			object = next
		}
		err = cmp.Or(writeErr, err)
	}
	seen, readErr := observe(object)
	return seen, errors.Join(err, readErr)
}

func (h home) create(ctx context.Context, p *plane.Plane, record plane.Record) (*observed, error) {
	if record.Served {
		return nil, plane.Stall(v1alpha2.ReasonDataMissing, "TenantControlPlane %s is missing, and a new one would start empty. Restore it and its Secrets.", h.key)
	}
	d := documentOf(p, record, "")
	// Kamaji's default comes from the UID, so a restored TenantControlPlane would not find its data.
	pinned := d
	name := "hangar_" + strings.ToLower(rand.Text()[:12])
	pinned.Spec.DataStoreSchema, pinned.Spec.DataStoreUsername = cmp.Or(d.Spec.DataStoreSchema, name), cmp.Or(d.Spec.DataStoreUsername, name)
	everything, err := json.Marshal(pinned)
	if err != nil {
		return nil, fmt.Errorf("encoding the TenantControlPlane: %w", err)
	}
	object, err := h.patched(h.blank(), everything, d, p)
	if err != nil {
		return nil, err
	}
	if err := h.Client.Create(ctx, object); err != nil {
		return nil, kube.WriteError(err, object)
	}
	return observe(object)
}

// next is the object with the control plane's changes since the last write, or nil if there is nothing to write.
// One that cannot be taken over yet comes with an error, and gets only its owners.
func (h home) next(object *unstructured.Unstructured, p *plane.Plane, record plane.Record) (*unstructured.Unstructured, error) {
	seen, err := observe(object)
	if err != nil {
		return nil, err
	}
	now := documentOf(p, record, seen.endpoint().Host)
	last, err := lastRendered(object, now)
	if err != nil {
		return nil, err
	}
	if record.Conversion.HoldsStoreFields {
		now.Spec = now.Spec.withStoreFieldsOf(last.Spec)
	}
	// These cannot be unset.
	now.Spec.DataStore = cmp.Or(now.Spec.DataStore, last.Spec.DataStore)
	now.Spec.DataStoreSchema = cmp.Or(now.Spec.DataStoreSchema, last.Spec.DataStoreSchema)
	now.Spec.DataStoreUsername = cmp.Or(now.Spec.DataStoreUsername, last.Spec.DataStoreUsername)

	before, beforeErr := json.Marshal(last)
	after, afterErr := json.Marshal(now)
	changes, err := jsonpatch.CreateMergePatch(before, after)
	err = errors.Join(beforeErr, afterErr, err)
	if err != nil {
		return nil, fmt.Errorf("comparing TenantControlPlanes: %w", err)
	}
	_, isTakenOver := seen.Annotations[renderedAnnotation]
	if !isTakenOver {
		if err := h.checkTakeover(object, now.Spec, p); err != nil {
			return h.owned(object, p.Identity), err
		}
	}
	if isTakenOver && string(changes) == "{}" && h.hasOwners(object, p.Identity) {
		return nil, nil
	}
	return h.patched(object, changes, now, p)
}

// lastRendered is what the control plane's spec last came to. For an object that Hangar has not taken over yet, it is the fallback.
func lastRendered(object *unstructured.Unstructured, fallback document) (document, error) {
	text, isThere := object.GetAnnotations()[renderedAnnotation]
	if !isThere {
		return fallback, nil
	}
	var last rendered
	if json.Unmarshal([]byte(text), &last) != nil || last.Format != renderedFormat {
		return document{}, plane.Stall(v1alpha2.ReasonUnreadableRecord, "The annotation %s of TenantControlPlane %s cannot be read. Remove it.", renderedAnnotation, client.ObjectKeyFromObject(object))
	}
	return last.Document, nil
}

func (s spec) withStoreFieldsOf(other spec) spec {
	s.DataStore = other.DataStore
	s.DataStoreSchema = other.DataStoreSchema
	s.DataStoreUsername = other.DataStoreUsername
	s.DataStoreOverrides = other.DataStoreOverrides
	return s
}

// patched returns a copy of the object with the changes, the note of what was rendered, and its owner.
func (h home) patched(object *unstructured.Unstructured, changes []byte, now document, p *plane.Plane) (*unstructured.Unstructured, error) {
	note, err := json.Marshal(rendered{Format: renderedFormat, Document: now})
	text, textErr := object.MarshalJSON()
	err = errors.Join(err, textErr)
	if err == nil {
		text, err = jsonpatch.MergePatch(text, changes)
	}
	next := &unstructured.Unstructured{}
	if err == nil {
		err = next.UnmarshalJSON(text)
	}
	if err != nil {
		return nil, fmt.Errorf("changing TenantControlPlane %s: %w", h.key, err)
	}
	next.SetAnnotations(kube.Merge(next.GetAnnotations(), map[string]string{renderedAnnotation: string(note)}))
	return cmp.Or(h.owned(next, p.Identity), next), nil
}
