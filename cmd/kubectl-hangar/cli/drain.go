package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/status"
)

func (a *app) drainCommand() *cobra.Command {
	var flags workFlags
	cmd := &cobra.Command{
		Use:   "drain STORE",
		Short: "Move every cluster out of a DataStore",
		Long: `Move each cluster that has a dataStoreSelector out of a DataStore, one at a time.
No selector picks the store until you remove its annotation ` + hangarv1.DrainAnnotation + ".",
		Args:              oneName("STORE, the name of a DataStore"),
		ValidArgsFunction: firstArgument(a.completeStores()),
		RunE:              func(cmd *cobra.Command, names []string) error { return a.drain(cmd.Context(), flags, names[0]) },
	}
	flags.addTo(cmd)
	return cmd
}

func (a *app) drain(ctx context.Context, flags workFlags, name string) error {
	store := &hangarv1.DataStore{}
	if err := a.get(ctx, name, store); err != nil {
		return err
	}
	if ready := status.Find(store.Status.Conditions, hangarv1.ReadyCondition); !status.Holds(ready) {
		return fmt.Errorf("DataStore %s is not ready, so nothing can be copied from it. %s", name, noteOf(ready))
	}
	asked := store.DeepCopy()
	metav1.SetMetaDataAnnotation(&asked.ObjectMeta, hangarv1.DrainAnnotation, newValue())
	question := fmt.Sprintf("Move every cluster out of DataStore %s, which has %d? Each API is down while its data is copied.", name, store.Status.Tenants)
	if err := a.submit(ctx, flags, change{before: store, after: asked, question: question}); err != nil || flags.isDryRun {
		return err
	}
	if !flags.waits {
		return show(a, asked.Status, "Asked. The DataStore's condition Drained says how it goes.\n")
	}
	ended, err := follow(ctx, a, flags.timeout, asked, drainProgress)
	if err != nil {
		return err
	}
	return show(a, ended.Status, fmt.Sprintf("DataStore %s is empty.\n", name))
}

func drainProgress(store *hangarv1.DataStore) progress {
	value, isAsked := store.Annotations[hangarv1.DrainAnnotation]
	drain := store.Status.Drain
	ready := status.Find(store.Status.Conditions, hangarv1.ReadyCondition)
	drained := status.Find(store.Status.Conditions, hangarv1.DrainedCondition)
	switch {
	case !isAsked:
		return progress{stalled, "The drain has been called off."}
	case !status.Holds(ready):
		return progressOf(ready)
	case drain == nil || drain.Value != value:
		return unobserved
	case status.Holds(drained):
		return progress{state: done}
	case drained.Reason != string(v1alpha2.ReasonTenantsStay):
		return progressOf(drained)
	}
	note := "these clusters cannot be moved:"
	for _, staying := range drain.Staying {
		note += fmt.Sprintf("\n  %s: %s", staying.Name, staying.Why)
	}
	return progress{stalled, note}
}
