package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	hangarv1 "github.com/hangar-capi/hangar/api/hangar/v1alpha1"
	"github.com/hangar-capi/hangar/api/v1alpha2"
)

// A choice is a flag that takes one of a few words, in any case.
type choice struct {
	value   string
	allowed []string
}

func oneOf(fallback string, allowed ...string) choice { return choice{fallback, allowed} }

func (c *choice) String() string { return c.value }

func (c *choice) Type() string { return strings.Join(c.allowed, "|") }

func (c *choice) Set(text string) error {
	for _, word := range c.allowed {
		if strings.EqualFold(word, text) {
			c.value = word
			return nil
		}
	}
	return fmt.Errorf("must be %s", strings.Join(c.allowed, " or "))
}

func (c *choice) complete(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return c.allowed, cobra.ShellCompDirectiveNoFileComp
}

func (c *choice) addTo(cmd *cobra.Command, name, usage string) {
	cmd.Flags().Var(c, name, usage)
	completeFlag(cmd, name, c.complete)
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	utilruntime.Must(cmd.RegisterFlagCompletionFunc(name, complete))
}

// firstArgument completes that one alone.
func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, arguments []string, start string) ([]string, cobra.ShellCompDirective) {
		if len(arguments) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, arguments, start)
	}
}

// oneName accepts a command line with exactly one argument, of which the usage has that word.
func oneName(word string) cobra.PositionalArgs {
	return func(_ *cobra.Command, arguments []string) error {
		if len(arguments) != 1 || arguments[0] == "" {
			return usageError("give one %s", word)
		}
		return nil
	}
}

// controlPlaneCommand completes a command whose one argument is a control plane.
func (a *app) controlPlaneCommand(cmd *cobra.Command) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = oneName("NAME, that of a control plane")
	}
	cmd.ValidArgsFunction = firstArgument(a.completeNames(v1alpha2.GroupVersion.WithKind(v1alpha2.Kind)))
	return cmd
}

func (a *app) completeStores() cobra.CompletionFunc {
	return a.completeNames(hangarv1.GroupVersion.WithKind("DataStore"))
}

func (a *app) completeBackups() cobra.CompletionFunc {
	return a.completeNames(hangarv1.GroupVersion.WithKind("Backup"))
}

func (a *app) completeNamespaces(cmd *cobra.Command, arguments []string, start string) ([]string, cobra.ShellCompDirective) {
	return a.completeNames(corev1.SchemeGroupVersion.WithKind("Namespace"))(cmd, arguments, start)
}

// completeNames offers the names of a kind's objects. After any failure it offers none, since a shell has nowhere to show that.
func (a *app) completeNames(kind schema.GroupVersionKind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, start string) (names []string, _ cobra.ShellCompDirective) {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind)
		namespace, err := a.connect()
		if err != nil || a.client.List(cmd.Context(), &list, client.InNamespace(namespace)) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		for _, item := range list.Items {
			if strings.HasPrefix(item.Name, start) {
				names = append(names, item.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, _ := a.kubeFlags.ToRawKubeConfigLoader().RawConfig() // a broken one has none
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}
