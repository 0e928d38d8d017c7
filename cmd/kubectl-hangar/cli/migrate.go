package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
)

func (a *app) migrateCommand() *cobra.Command {
	var flags workFlags
	var store string
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "migrate NAME --to STORE",
		Short: "Move a cluster's data to another DataStore",
		Long:  "Move a cluster's data to another DataStore, by setting spec.dataStoreName. Between etcds its API is down only for the switch, and otherwise for the whole copy.",
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.migrate(cmd.Context(), flags, names[0], store)
		},
	})
	cmd.Flags().StringVar(&store, "to", "", "The DataStore.")
	utilruntime.Must(cmd.MarkFlagRequired("to"))
	completeFlag(cmd, "to", a.completeStores())
	flags.addTo(cmd)
	return cmd
}

func (a *app) migrate(ctx context.Context, flags workFlags, name, store string) error {
	if store == "" {
		return usageError("--to must name a DataStore")
	}
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	if err := cmp.Or(checkAttended(kcp), checkBuiltin(kcp), a.checkStore(ctx, store)); err != nil {
		return err
	}
	from := kcp.Status.DataStoreName
	staysPut := from == store
	isAskedToLeave := cmp.Or(kcp.Spec.DataStoreName, store) != store || kcp.Status.Storage.Transfer != nil
	if staysPut && !isAskedToLeave {
		return show(a, summarize(kcp), fmt.Sprintf("%s is in DataStore %s already.\n", nameOf(kcp), store))
	}
	if err := checkValid(kcp, "spec.dataStore"); err != nil && !staysPut {
		return err
	}

	question := fmt.Sprintf("Move the data of %s from DataStore %s to %s? %s", nameOf(kcp), cmp.Or(from, "(none yet)"), store, a.outageBetween(ctx, from, store))
	if staysPut {
		question = fmt.Sprintf("Call off the transfer of %s, and keep its data in DataStore %s?", nameOf(kcp), store)
	}
	if kcp.Spec.DataStoreSelector != nil {
		question += " The name replaces its dataStoreSelector, so no drain moves it afterwards."
	}
	return a.run(ctx, flags, kcp, job{
		edit:     func(kcp *controlPlane) { placeIn(kcp, store) },
		question: question,
		isDone:   func(kcp *controlPlane) bool { return kcp.Status.DataStoreName == store && isAtRest(kcp) },
		ifStalled: fmt.Sprintf(" The request stays in spec.dataStoreName. To take it back: kubectl hangar migrate %s --namespace %s --to %s",
			kcp.Name, kcp.Namespace, cmp.Or(from, "STORE")),
		result: fmt.Sprintf("%s is in DataStore %s.", nameOf(kcp), store),
	})
}

// outageBetween says for how long a migration between those stores takes the API down.
func (a *app) outageBetween(ctx context.Context, names ...string) string {
	outage := "Its API serves during the copy, and is down for some seconds at the switch."
	for _, name := range names {
		var store hangarv1.DataStore
		switch err := a.get(ctx, name, &store); {
		case err != nil:
			outage = "Its API is down for some seconds if both are etcds, and otherwise for the whole copy."
		case store.Spec.Driver == hangarv1.DriverPostgreSQL || store.Spec.Driver == hangarv1.DriverMySQL:
			return "Its API is down for the whole copy, since " + name + " is no etcd."
		}
	}
	return outage
}

func placeIn(kcp *controlPlane, store string) {
	kcp.Spec.DataStoreName = store
	kcp.Spec.DataStoreSelector = nil
}

// checkStore catches a mistyped name. Hangar makes the default store itself, and a team may have no right to look at any.
func (a *app) checkStore(ctx context.Context, name string) error {
	err := a.get(ctx, name, &hangarv1.DataStore{})
	if name == hangarv1.DefaultDataStore || apierrors.IsForbidden(err) {
		return nil
	}
	return err
}
