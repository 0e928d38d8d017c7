package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hangar-capi/hangar/cmd/kubectl-hangar/gitops"
)

// workFlags are those of every command that asks Hangar for work.
type workFlags struct {
	isConfirmed bool
	isDryRun    bool
	waits       bool
	timeout     time.Duration
}

func (f *workFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.isConfirmed, "yes", "y", false, "Do not ask first.")
	cmd.Flags().BoolVar(&f.isDryRun, "dry-run", false, "Print the change as a manifest, and make none.")
	cmd.Flags().BoolVar(&f.waits, "wait", true, "Follow the work to its end.")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "Stop waiting after this long, such as 10m. The work goes on. The default is no limit.")
}

// A change is an edit of one object.
type change struct {
	before, after client.Object
	// question is asked first. It is empty if the change interrupts nothing.
	question string
}

// newValue is for an annotation that acts once for each value.
func newValue() string { return time.Now().UTC().Format("20060102T150405.000Z") }

// submit makes the change, unless it is a dry run, or a tool owns one of its fields, or the user declines. It leaves the stored object in after.
func (a *app) submit(ctx context.Context, flags workFlags, c change) error {
	patch, err := client.MergeFrom(c.before).Data(c.after)
	if err != nil {
		return err
	}
	manifest, err := a.asManifest(c.before, patch)
	if err != nil {
		return err
	}
	conflict, err := gitops.Find(c.before, patch)
	if err != nil {
		return err
	}
	if conflict != nil {
		return errors.Join(a.showManifest(manifest), refusal(*conflict))
	}
	if flags.isDryRun {
		return a.showManifest(manifest)
	}
	if err := a.confirm(ctx, flags, c.question); err != nil {
		return err
	}

	// With the UID, the change cannot reach a namesake that was made while the question was open.
	manifest.SetUID(c.before.GetUID())
	patch, err = manifest.MarshalJSON()
	if err != nil {
		return err
	}
	return a.client.Patch(ctx, c.after, client.RawPatch(types.MergePatchType, patch))
}

// asManifest gives a merge patch the kind and the name of its object, which makes it a patch for Kustomize too.
func (a *app) asManifest(object client.Object, patch []byte) (*unstructured.Unstructured, error) {
	kind, err := a.client.GroupVersionKindFor(object)
	if err != nil {
		return nil, err
	}
	manifest := &unstructured.Unstructured{}
	if err := json.Unmarshal(patch, &manifest.Object); err != nil {
		return nil, err
	}
	manifest.SetGroupVersionKind(kind)
	manifest.SetNamespace(object.GetNamespace())
	manifest.SetName(object.GetName())
	return manifest, nil
}

// showManifest prints an object as kubectl apply takes it.
func (a *app) showManifest(object client.Object) error { return encode(a.Out, a.format.value, object) }

func refusal(conflict gitops.Conflict) error {
	where := "in Git"
	if conflict.Owner == gitops.ClusterClass {
		where = "in Git, through the Cluster's spec.topology or the ClusterClass's template"
	}
	return fmt.Errorf("%s sets %s, and would put it back. Nothing was changed. Make the change above %s; null means to remove the line", conflict.Owner, conflict.Field, where)
}

// confirm fails unless the user agrees.
func (a *app) confirm(ctx context.Context, flags workFlags, question string) error {
	if flags.isConfirmed || question == "" {
		return nil
	}
	_, _ = fmt.Fprintf(a.ErrOut, "%s [y/N] ", question) // without the question, no one agrees
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.In).ReadString('\n') // the end of the input is a no
		answers <- line
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !printers.IsTerminal(a.In) || !strings.HasSuffix(answer, "\n") {
		a.say("")
	}
	if word := strings.ToLower(strings.TrimSpace(answer)); word != "y" && word != "yes" {
		return errors.New("nothing was changed. To go ahead without the question, add --yes")
	}
	return nil
}
