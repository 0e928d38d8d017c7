package builtin

import (
	"cmp"
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/hosting"
	"github.com/hangar-capi/hangar/internal/keyring"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
	"github.com/hangar-capi/hangar/internal/workload"
)

// checkEncryption keeps the pods from a change between Hangar's encryption and the user's with which a stored value could not be read.
func (e *Engine) checkEncryption(ctx context.Context, scope Scope, in DeployInputs) error {
	inUse := cmp.Or(in.Observed.Pods.Encryption, in.Record.Encryption)
	wanted, entries := workload.WantedEncryption(scope.Spec)
	switch {
	case !in.Record.Served || inUse == "" || inUse == wanted:
		return nil
	case wanted == plane.OwnEncryption:
		return checkOwnFile(ctx, scope.Targets.Pods, entries, in.Keys.Encryption)
	default:
		return e.checkDroppedFile(ctx, scope, in)
	}
}

// checkOwnFile stalls unless the user's file has Hangar's keys.
func checkOwnFile(ctx context.Context, target hosting.Target, entries []workload.Entry, keys [][]byte) error {
	for _, entry := range entries {
		file, err := readEntry(ctx, target, entry)
		if err != nil || workload.ReadsWith(file, keys) {
			return err
		}
	}
	return plane.Stall(v1alpha2.ReasonEncryptionChanged, "With the --encryption-provider-config in spec.apiServer.extraArgs, Secrets that Hangar's key has encrypted could not be read, so nothing is changed. "+
		"Mount that file from a Secret, and add to its providers for secrets the secretbox one in the entry %s of Secret %s.", workload.HangarsEncryptionEntry, target.ID.FilesSecret())
}

// checkDroppedFile stalls unless the pods have stopped writing with the user's keys, and no stored value is under one.
func (e *Engine) checkDroppedFile(ctx context.Context, scope Scope, in DeployInputs) error {
	target, keys := scope.Targets.Pods, in.Keys.Keys
	refuse := func(why string) error {
		return plane.Stall(v1alpha2.ReasonEncryptionChanged, "--encryption-provider-config cannot be taken out of spec.apiServer.extraArgs yet: %s. The pods stay as they are. "+
			"Put it back, with the provider in the entry %s of Secret %s first for secrets, and identity first for all else. Replace the pods, and write each encrypted object again. Then take it out, and give the annotation %s a new value.",
			why, workload.HangarsEncryptionEntry, target.ID.FilesSecret(), v1alpha2.RetryAnnotation)
	}
	deployment, err := kube.GetCached[appsv1.Deployment](ctx, target.Host, target.ID.Self())
	if err != nil {
		return err
	}
	deployment = cmp.Or(deployment, &appsv1.Deployment{})
	_, entries := workload.DeployedEncryption(deployment)
	for _, entry := range entries {
		file, err := readEntry(ctx, target, entry)
		if err != nil {
			return err
		}
		if workload.WritesForOthers(file, keys.Encryption) {
			return refuse("the file still writes with a key that Hangar does not have")
		}
	}

	keys.Placement = *in.Data.Placement
	id := scope.Spec.Identity
	scan := e.Scans.Run(id.Self(), task.Task[string]{
		Name:    "look for values under the user's keys",
		ID:      fmt.Sprint(deployment.UID, deployment.Generation, scope.Spec.Retry),
		Retries: true,
		Work:    func(ctx context.Context, _ *task.Progress) (string, error) { return e.findUnreadable(ctx, id, keys) },
	})
	switch {
	case scan.Err != nil:
		return scan.Err
	case !scan.HasEnded:
		return plane.Wait(v1alpha2.ReasonEncryptionChanged, "Before the pods go without --encryption-provider-config, every stored value is checked.")
	case scan.Result != "":
		return refuse(fmt.Sprintf("%.300s is under a key of that file", scan.Result))
	default:
		return nil
	}
}

// findUnreadable gives the key of a stored value that Hangar's configuration could not read, if there is one.
func (e *Engine) findUnreadable(ctx context.Context, id plane.Identity, keys keyring.Keys) (found string, err error) {
	for _, name := range keys.Placement.StoresInUse() {
		store, err := e.Stores.Ready(ctx, name)
		if err != nil {
			return "", err
		}
		err = datastore.ScanAll(ctx, store, keys.Tenant(id).Login(), func(record datastore.Record) error {
			if found == "" && !workload.IsReadable(record, keys.Encryption) {
				found = record.Key
			}
			return nil
		})
		if err != nil {
			return "", err
		}
	}
	return found, nil
}
