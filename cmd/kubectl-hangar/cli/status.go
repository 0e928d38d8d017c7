package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/api/v1alpha2"
)

type statusFlags struct {
	isEverywhere bool
	watches      bool
	selector     string
}

// A listOf is the JSON of several results.
type listOf[T any] struct {
	Items []T `json:"items"`
}

func (a *app) statusCommand() *cobra.Command {
	var flags statusFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:   "status [NAME]",
		Short: "Show what is wrong with a cluster, or with the fleet",
		Long: `With NAME, show a cluster's health, the first cause and its remedy. Without, show a row for each, the worst first.
The exit code is 3 if one is Down, Stalled, Degraded or Unknown.`,
		Example: "  kubectl hangar status -A\n  kubectl hangar status demo --watch",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) == 0 {
				return a.fleetStatus(cmd.Context(), flags)
			}
			if flags.isEverywhere || flags.selector != "" {
				return usageError("NAME goes with neither --all-namespaces nor --selector")
			}
			return a.clusterStatus(cmd.Context(), flags, names[0])
		},
	})
	cmd.Flags().BoolVarP(&flags.isEverywhere, "all-namespaces", "A", false, "Show the control planes of every namespace.")
	cmd.Flags().StringVarP(&flags.selector, "selector", "l", "", "Show only those with these labels, as in tier=prod.")
	cmd.Flags().BoolVarP(&flags.watches, "watch", "w", false, "Go on to show each change, until interrupted.")
	return cmd
}

func (a *app) clusterStatus(ctx context.Context, flags statusFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	first := summarize(kcp)
	if err := show(a, first, first.details(a.Out)); err != nil {
		return err
	}
	if !flags.watches {
		return exitOn(first)
	}
	only := client.ListOptions{Namespace: kcp.Namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", name)}
	return a.watch(ctx, only, []summary{first}, func(s summary) error { return showNext(a, s, "\n"+s.details(a.Out)) })
}

func (a *app) fleetStatus(ctx context.Context, flags statusFlags) error {
	selector, err := labels.Parse(flags.selector)
	if err != nil {
		return usageError("--selector: %v", err)
	}
	scope := client.ListOptions{LabelSelector: selector}
	scope.Namespace, err = a.connect()
	if err != nil {
		return err
	}
	if flags.isEverywhere {
		scope.Namespace = ""
	}
	var all v1alpha2.KamajiControlPlaneList
	if err := a.list(ctx, &all, &scope); err != nil {
		return err
	}
	fleet := make([]summary, len(all.Items))
	for i := range all.Items {
		fleet[i] = summarize(&all.Items[i])
	}
	slices.SortFunc(fleet, compareSummaries)
	if len(fleet) == 0 && !flags.isEverywhere {
		a.say("No control plane was found in the namespace %s. -A looks in all.", scope.Namespace)
	}

	printRows := a.fleetPrinter()
	if err := printRows(fleet); err != nil {
		return err
	}
	if !flags.watches {
		return exitOn(fleet...)
	}
	return a.watch(ctx, scope, fleet, func(s summary) error { return printRows([]summary{s}) })
}

// fleetPrinter prints the fleet, and then its changes in the same columns.
func (a *app) fleetPrinter() func([]summary) error {
	table, isFirst := printers.GetNewTabWriter(a.Out), true
	return func(fleet []summary) error {
		defer func() { isFirst = false }()
		if a.format.value != "" && isFirst {
			return show(a, listOf[summary]{fleet}, "")
		}
		if a.format.value != "" {
			return showNext(a, listOf[summary]{fleet}, "")
		}
		var text strings.Builder
		if isFirst {
			text.WriteString(fleetHeader(a.Out))
		}
		for _, s := range fleet {
			text.WriteString(s.row(a.Out))
		}
		if _, err := table.Write([]byte(text.String())); err != nil {
			return err
		}
		return table.Flush()
	}
}

func exitOn(fleet ...summary) error {
	if slices.ContainsFunc(fleet, func(s summary) bool { return s.Health.IsBad() }) {
		return exitError{code: exitUnhealthy}
	}
	return nil
}

// watch reports each summary that differs from the one last shown, until the context ends.
func (a *app) watch(ctx context.Context, scope client.ListOptions, shown []summary, report func(summary) error) error {
	last := map[client.ObjectKey]summary{}
	for _, s := range shown {
		last[client.ObjectKey{Namespace: s.Namespace, Name: s.Name}] = s
	}
	with := func(raw metav1.ListOptions) *client.ListOptions {
		options := scope
		options.Raw, options.Limit, options.Continue = &raw, raw.Limit, raw.Continue
		return &options
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
			list := &v1alpha2.KamajiControlPlaneList{}
			return list, a.client.List(ctx, list, with(raw))
		},
		WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
			return a.client.Watch(ctx, &v1alpha2.KamajiControlPlaneList{}, with(raw))
		},
	}
	_, err := watchtools.UntilWithSync(ctx, source, &controlPlane{}, nil, func(event watch.Event) (bool, error) {
		kcp, isControlPlane := event.Object.(*controlPlane)
		if !isControlPlane {
			return false, nil
		}
		key, now := client.ObjectKeyFromObject(kcp), summarize(kcp)
		if event.Type == watch.Deleted {
			now = summary{Namespace: kcp.Namespace, Name: kcp.Name, Health: "Deleted"}
		}
		if equality.Semantic.DeepEqual(last[key], now) {
			return false, nil
		}
		last[key] = now
		return false, report(now)
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}
