package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/hangar-capi/hangar/internal/kube"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	allComponents = "all"
	// logPause is the time between two looks for new containers.
	logPause = 2 * time.Second
)

type logFlags struct {
	component string
	follows   bool
	previous  bool
	tail      int64
	since     time.Duration
}

func (a *app) logsCommand() *cobra.Command {
	var flags logFlags
	cmd := a.controlPlaneCommand(&cobra.Command{
		Use:     "logs NAME",
		Short:   "Print a component's log, from all of a control plane's pods",
		Example: "  kubectl hangar logs demo --tail 20\n  kubectl hangar logs demo --component scheduler --follow",
		RunE:    func(cmd *cobra.Command, names []string) error { return a.logs(cmd.Context(), flags, names[0]) },
	})
	cmd.Flags().StringVarP(&flags.component, "component", "c", plane.APIServerContainer, "A container of the pods, with or without kube-, or all.")
	completeFlag(cmd, "component", cobra.FixedCompletions(
		[]string{"apiserver", "controller-manager", "scheduler", "konnectivity-server", "kine", "trustd", allComponents}, cobra.ShellCompDirectiveNoFileComp))
	cmd.Flags().BoolVarP(&flags.follows, "follow", "f", false, "Go on printing, from new pods too, until interrupted.")
	cmd.Flags().BoolVarP(&flags.previous, "previous", "p", false, "Print the log from before each container's last restart.")
	cmd.Flags().Int64Var(&flags.tail, "tail", -1, "Print only this many of each container's last lines.")
	cmd.Flags().DurationVar(&flags.since, "since", 0, "Print only the lines of this last while, such as 10m.")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous")
	return cmd
}

// A logSource is one run of one container.
type logSource struct {
	Pod       string `json:"pod"`
	Container string `json:"container"`
	restarts  int32
}

// A logReader prints the logs of one control plane's pods.
type logReader struct {
	*app
	flags    logFlags
	pods     corev1client.PodInterface
	selector string
	// printing is held for each line, so that those of two pods do not mix.
	printing sync.Mutex
}

func (a *app) logs(ctx context.Context, flags logFlags, name string) error {
	kcp, err := a.controlPlane(ctx, name)
	if err != nil {
		return err
	}
	if hosting := kcp.Spec.Deployment.ExternalClusterReference; hosting != nil {
		return fmt.Errorf("the pods of %s run in another cluster. There, run: kubectl logs --namespace %s --selector %s --container %s --prefix",
			nameOf(kcp), hosting.DeploymentNamespace, kcp.Status.Selector, plane.APIServerContainer)
	}
	if kcp.Status.Selector == "" {
		return fmt.Errorf("%s has no pods. kubectl hangar status %s says why", nameOf(kcp), name)
	}
	config, err := a.restConfig()
	if err != nil {
		return err
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	reader := &logReader{app: a, flags: flags, pods: core.Pods(kcp.Namespace), selector: kcp.Status.Selector}
	sources, err := reader.sources(ctx)
	switch {
	case err != nil:
		return err
	case flags.follows:
		return reader.follow(ctx, sources)
	case len(sources) == 0 && flags.previous:
		return errors.New("no such container has restarted")
	case len(sources) == 0:
		return fmt.Errorf("no such container has started. kubectl hangar status %s says why", name)
	}
	for _, source := range sources {
		err = errors.Join(err, reader.print(ctx, source, flags.options()))
	}
	return err
}

func (f logFlags) options() corev1.PodLogOptions {
	options := corev1.PodLogOptions{Follow: f.follows, Previous: f.previous}
	if f.tail >= 0 {
		options.TailLines = &f.tail
	}
	if f.since > 0 {
		options.SinceSeconds = new(max(1, int64(f.since.Seconds())))
	}
	return options
}

// sources lists the component's containers that have a log.
func (r *logReader) sources(ctx context.Context) (sources []logSource, err error) {
	pods, err := r.pods.List(ctx, metav1.ListOptions{LabelSelector: r.selector})
	if err != nil {
		return nil, err
	}
	var names []string
	isKnown := false
	for _, pod := range pods.Items {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			names = append(names, container.Name)
			if !slices.Contains([]string{allComponents, container.Name, strings.TrimPrefix(container.Name, "kube-")}, r.flags.component) {
				continue
			}
			isKnown = true
			if status := kube.StatusOf(pod, container.Name); r.flags.hasLog(status) {
				sources = append(sources, logSource{Pod: pod.Name, Container: container.Name, restarts: status.RestartCount})
			}
		}
	}
	if len(names) > 0 && !isKnown {
		return nil, usageError("--component must be one of %s, or all", strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", "))
	}
	return sources, nil
}

func (f logFlags) hasLog(status corev1.ContainerStatus) bool {
	hasEndedBefore := status.LastTerminationState.Terminated != nil
	if f.previous {
		return hasEndedBefore
	}
	return hasEndedBefore || (status.Name != "" && status.State.Waiting == nil)
}

// follow prints the logs side by side, and those of the containers that start later, until the context ends.
func (r *logReader) follow(ctx context.Context, sources []logSource) error {
	if len(sources) == 0 {
		r.say("Waiting for a container to start ...")
	}
	readers, ctx := errgroup.WithContext(ctx)
	options, isRead := r.flags.options(), map[logSource]bool{}
	for {
		for _, source := range sources {
			if !isRead[source] {
				isRead[source] = true
				own := options
				readers.Go(func() error { return r.followOne(ctx, source, own) })
			}
		}
		options = corev1.PodLogOptions{Follow: true} // all that a new container writes is new
		if !pause(ctx, logPause) {
			return readers.Wait()
		}
		var err error
		sources, err = r.sources(ctx)
		r.report(ctx, err)
	}
}

// followOne prints one run of a container to its end. A stream that is cut before then is opened again.
func (r *logReader) followOne(ctx context.Context, source logSource, options corev1.PodLogOptions) error {
	for {
		err := r.print(ctx, source, options)
		if apierrors.IsForbidden(err) {
			return err
		}
		cutAt := metav1.Now()
		if !pause(ctx, logPause) || !r.stillRuns(ctx, source) {
			return nil
		}
		r.report(ctx, cmp.Or(err, fmt.Errorf("the log of %s/%s was cut, and is opened again", source.Pod, source.Container)))
		options = corev1.PodLogOptions{Follow: true, SinceTime: &cutAt}
	}
}

// stillRuns is true if that is not known.
func (r *logReader) stillRuns(ctx context.Context, source logSource) bool {
	pod, err := r.pods.Get(ctx, source.Pod, metav1.GetOptions{})
	if err != nil {
		return !apierrors.IsNotFound(err)
	}
	status := kube.StatusOf(*pod, source.Container)
	return pod.DeletionTimestamp == nil && status.State.Running != nil && status.RestartCount == source.restarts
}

// report tells of a failure that ends no other pod's log.
func (r *logReader) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		r.printing.Lock()
		defer r.printing.Unlock()
		r.say("%s", oneLine(err.Error()))
	}
}

func (r *logReader) print(ctx context.Context, source logSource, options corev1.PodLogOptions) error {
	options.Container = source.Container
	stream, err := r.pods.GetLogs(source.Pod, &options).Stream(ctx)
	if err != nil {
		return fmt.Errorf("reading the log of %s/%s: %w", source.Pod, source.Container, err)
	}
	defer func() { _ = stream.Close() }() // it has only been read
	lines := bufio.NewReader(stream)
	for {
		line, readErr := lines.ReadString('\n')
		if line != "" {
			if err := r.printLine(source, strings.TrimSuffix(line, "\n")); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return fmt.Errorf("reading the log of %s/%s: %w", source.Pod, source.Container, readErr)
		}
	}
}

func (r *logReader) printLine(source logSource, line string) error {
	r.printing.Lock()
	defer r.printing.Unlock()
	if r.format.value != "" {
		return showNext(r.app, struct {
			logSource
			Line string `json:"line"`
		}{source, line}, "")
	}
	prefix := fmt.Sprintf("[%s/%s]", source.Pod, source.Container)
	_, err := fmt.Fprintln(r.Out, paint(r.Out, green, prefix), printers.EscapeTerminal(line))
	return err
}
