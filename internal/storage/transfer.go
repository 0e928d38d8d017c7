package storage

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/backup"
	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
	"github.com/hangar-capi/hangar/internal/task"
)

// stopTimeout gives up on pods that do not go, such as those of a dead node.
const stopTimeout = 10 * time.Minute

// prepare is the work of Preparing: all that can be done while the source serves.
// The task keeps its turn, so that no transfer has to queue once its API is down.
func (s step) prepare(ctx context.Context) Facts {
	safety, err := s.locateSafetyFile(ctx)
	if err != nil {
		return Facts{Verdict: plane.VerdictOf(err)}
	}
	preparing := s.runTask(v1alpha2.TransferPreparing, s.inputsOf(safety), func(ctx context.Context, _ *task.Progress) error {
		if err := s.proveSafetyFile(ctx, safety); err != nil {
			return err
		}
		return s.prepareTarget(ctx)
	})
	progress := "The target is being prepared, or other transfers come first."
	if transfer := s.placement().Transfer; transfer.Restore == "" && !transfer.IsLive {
		progress += " The API will then be down for the whole copy, since only one between etcds can be made while it serves."
	}
	return s.factsOf(preparing, progress)
}

// follow is the work of Following.
func (s step) follow() Facts {
	following := s.Tasks.Run(s.Spec.Self(), s.taskOf(v1alpha2.TransferFollowing, "", s.copyWhileServing))
	facts := s.factsOf(following, fmt.Sprintf("The API serves, and will stop only for the switch. Keys copied: %d.", following.Done))
	facts.Keys, facts.TotalKeys = following.Done, following.Total
	facts.Followed = following.Result.Followed
	return facts
}

// finishLiveCopy is the work of Copying, after Following.
func (s step) finishLiveCopy() Facts {
	copying := s.Tasks.Run(s.Spec.Self(), s.taskOf(v1alpha2.TransferCopying, "", s.copyLastChanges))
	facts := s.factsOf(copying, "The API is down. The last changes are being copied.")
	facts.IsCopyOutdated = copying.Result.IsCopyOutdated
	return facts
}

// awaitPods is the work of Stopping. The hold in the Result is what stops them. The task keeps the time, and the turn.
func (s step) awaitPods() Facts {
	const progress = "Waiting for the pods to stop."
	if s.Pods == nil { // they may well be gone, so a copy that has begun goes on
		return Facts{Verdict: s.underWay(progress)}
	}
	return s.factsOf(s.runTask(v1alpha2.TransferStopping, "", waitUntilReplaced), progress)
}

// waitUntilReplaced is work that succeeds when the next phase's task takes its place.
func waitUntilReplaced(ctx context.Context, _ *task.Progress) error {
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(stopTimeout):
		return plane.Retry(v1alpha2.ReasonTimedOut, "The control plane's pods do not stop.")
	}
}

// recheck is the work of Rechecking: everything that can fail before a restore erases the data.
func (s step) recheck(ctx context.Context) Facts {
	from, fromErr := s.locateChosen(ctx)
	safety, safetyErr := s.locateSafetyFile(ctx)
	if err := cmp.Or(fromErr, safetyErr); err != nil {
		// A Secret or a Backup that has gone may never come back, and the data is intact.
		verdict := plane.VerdictOf(err)
		return Facts{Verdict: verdict, HasFailed: plane.Unexpected(verdict) == nil}
	}
	checking := s.Tasks.Run(s.Spec.Self(), s.taskOf(v1alpha2.TransferRechecking, s.inputsOf(from), func(ctx context.Context, progress *task.Progress) (outcome Outcome, err error) {
		data, err := s.rereadBackup(ctx, from)
		if err != nil {
			return outcome, err
		}
		if err := s.recheckFit(ctx, data); err != nil {
			return outcome, err
		}
		login, err := s.fenceInUse(ctx)
		if err != nil {
			return outcome, err
		}
		outcome.SafetyBackup, err = s.saveFirst(ctx, safety, login, progress)
		if err != nil {
			return outcome, err
		}
		// Saving can take minutes, so the fit is checked once more. Only a clear no counts: a retry would save it all again.
		if err := s.recheckFit(ctx, data); plane.VerdictOf(err).Reason == v1alpha2.ReasonDoesNotFit {
			return outcome, err
		}
		return outcome, nil
	}))
	facts := s.factsOf(checking, "The API is down. The backup is being read once more, and the present data is being saved. It has not been touched.")
	facts.SafetyBackup = checking.Result.SafetyBackup
	return facts
}

// copy is the work of Copying.
func (s step) copy(ctx context.Context) Facts {
	transfer := s.placement().Transfer
	inputs, work := "", s.copyFromSource
	if transfer.Restore != "" {
		from, err := s.locateChosen(ctx)
		if err != nil {
			return Facts{Verdict: plane.VerdictOf(err)}
		}
		inputs = s.inputsOf(from)
		work = func(ctx context.Context, progress *task.Progress) error { return s.copyFromBackup(ctx, from, progress) }
	}
	copying := s.runTask(v1alpha2.TransferCopying, inputs, work)
	facts := s.factsOf(copying, copyProgress(transfer.Floor, copying.Done))
	facts.Keys, facts.TotalKeys = copying.Done, copying.Total
	return facts
}

func copyProgress(floor, copied int64) string {
	if floor > 0 && copied == 0 {
		return fmt.Sprintf("The API is down. The store's revision is being raised to %d, which takes etcd one write for each.", floor)
	}
	return fmt.Sprintf("The API is down. Keys copied: %d.", copied)
}

// inputsOf covers what a person may correct about a restore that fails. A Secret that is merely refreshed restarts nothing that runs.
func (s step) inputsOf(from backup.Location) string {
	return kube.Digest([]byte(from.URL), []byte(from.SecretVersions), []byte(s.Spec.Retry))
}

// runTask runs the work of a phase that has no result.
func (s step) runTask(phase v1alpha2.TransferPhase, inputs string, work func(context.Context, *task.Progress) error) task.Status[Outcome] {
	return s.Tasks.Run(s.Spec.Self(), s.taskOf(phase, inputs, func(ctx context.Context, progress *task.Progress) (Outcome, error) {
		return Outcome{}, work(ctx, progress)
	}))
}

// taskOf is the task of one phase of the transfer. A restore's is tried until it succeeds, and a migration's once.
func (s step) taskOf(phase v1alpha2.TransferPhase, inputs string, work func(context.Context, *task.Progress) (Outcome, error)) task.Task[Outcome] {
	transfer := s.placement().Transfer
	return task.Task[Outcome]{
		Name:      string(phase),
		ID:        transfer.ID + string(phase),
		Inputs:    cmp.Or(inputs, s.Spec.Retry),
		Retries:   transfer.Restore != "",
		KeepsTurn: phase != v1alpha2.TransferCopying,
		Work:      work,
	}
}

func (s step) factsOf(running task.Status[Outcome], progress string) Facts {
	return Facts{
		HasSucceeded: running.HasSucceeded(),
		HasFailed:    running.HasEnded && running.Err != nil,
		Verdict:      plane.VerdictOr(running.Err, s.underWay(progress)),
	}
}

// underWay is the verdict on a transfer in which nothing has failed.
func (s step) underWay(progress string) plane.Verdict {
	placement := s.placement()
	if placement.Transfer.Restore != "" {
		return plane.Retry(v1alpha2.ReasonRestoring, "The backup is being restored into DataStore %s. %s", placement.Transfer.To, progress)
	}
	return plane.Retry(v1alpha2.ReasonMigrating, "The data is on its way from DataStore %s to %s. %s", placement.Store, placement.Transfer.To, progress)
}
